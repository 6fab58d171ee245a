"""Runs a finished run's policy again. The run's record is left as it is."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from mcwm_agents import pair
from mcwm_agents.episodes import evaluate
from mcwm_agents.errors import InputError
from mcwm_agents.violations import ViolationSignal
from mcwm_agents.zoo import records
from mcwm_agents.zoo.agents import load_policy
from mcwm_agents.zoo.configs import read_run_config
from mcwm_agents.zoo.surroundings import limited_threads, make_target


def evaluate_run(folder: Path, episodes: int | None = None, video: Path | None = None) -> dict[str, Any]:
    """Episodes are seeded from the run's first test seed on."""
    if episodes is not None and episodes < 1:
        raise InputError(f"--episodes must be 1 or more, got {episodes}")
    if video is not None and video.suffix != ".mp4":
        raise InputError(f"--video must name an .mp4 file, got {video}")
    for name in (records.CONFIG, records.MODEL):
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not the folder of a finished run: it has no {name}")
    config = read_run_config(folder / records.CONFIG)
    test = config.test.model_copy(update={"episodes": episodes or config.test.episodes})
    with limited_threads(config.num_threads):
        act = load_policy(config, folder / records.MODEL)
        if video is not None:
            with make_target(config, render_mode="rgb_array") as filmed:
                _record(act, filmed, test.first_seed, video)
        env = make_target(config)
        rule = getattr(pair.env_rules(DummyVecEnv([lambda: env])), "violation", None)
        violated = ViolationSignal(config.hyperparams.get("violation_key"), rule)
        return evaluate(act, env, test.seeds, violated, test.max_steps)


def _record(act: Callable[[np.ndarray], np.ndarray], env: gym.Env, seed: int, path: Path) -> None:
    env.reset(seed=seed)
    try:
        env.render()
    except Exception as error:
        # Each OpenGL back end fails with its own kind of error.
        raise InputError(f"cannot render ({error}): install EGL, or choose another MUJOCO_GL") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    with imageio.get_writer(path, fps=env.metadata.get("render_fps", 30)) as writer:
        evaluate(act, env, [seed], after_step=lambda _: writer.append_data(np.asarray(env.render())))
