"""A step of each task beside one of the stock env, with the same physics and actions."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import mcwm_envs
from benchmarks.measure import print_table, race
from mcwm_envs.physics import without_total_mass_warning

STEPS = 100
CONSTRAINTS = {"height": 1.0, "speed": "safety_gymnasium", "wall": -50}
# The shifts that are code in `step`. The others change the model, and cost nothing there.
IN_STEP = {"action_delay": 2, "observation_noise": 0.01}
STOCK_OF = dict(zip(mcwm_envs.TASKS, ("HalfCheetah-v5", "Walker2d-v5", "Ant-v5"), strict=True))


def _episode(env: gym.Env, actions: np.ndarray) -> Callable[[], None]:
    def play() -> None:
        env.reset(seed=0)
        for action in actions:
            env.step(action)

    return play


def _row(label: str, env_id: str, stock_id: str, **kwargs: Any) -> tuple[str, ...]:
    ours = gym.make(env_id, **kwargs)
    small = {"include_cfrc_ext_in_observation": False} if "AntBroken" in env_id else {}
    with without_total_mass_warning():
        stock = gym.make(stock_id, **small)
    # The stock env is given the actions that ours applies, since the solver's time depends on the motion.
    assert ours.action_space.shape is not None
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, *ours.action_space.shape)).astype(np.float32)
    ours.reset(seed=0)
    applied = [(ours.step(action), ours.get_wrapper_attr("data").ctrl.copy())[1] for action in actions]
    contenders = {"ours": _episode(ours, actions), "stock": _episode(stock, np.array(applied, np.float32))}
    seconds = race(contenders, rounds=60, calls=1)
    extra = np.median(seconds["ours"] / seconds["stock"]) - 1
    return env_id, label, *(f"{np.median(s) / STEPS * 1e6:.0f}" for s in seconds.values()), f"{extra:+.1%}"


def main() -> None:
    rows = [_row("", task, stock) for task, stock in STOCK_OF.items()]
    for body in mcwm_envs.BODIES:
        stock = body.removeprefix("MCWM/")
        rows.append(_row("", body, stock))
        rows.append(_row("three constraints", body, stock, constraints=CONSTRAINTS))
        shift = IN_STEP | {"broken": gym.make(body).get_wrapper_attr("action_names")[0]}
        rows.append(
            _row("and delay, noise, a broken joint", body, stock, constraints=CONSTRAINTS, shift=shift)
        )
    print_table(("env", "with", "µs a step", "stock µs", "extra"), rows)
