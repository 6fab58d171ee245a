"""Opens a simulator and a target, each an env or logged steps, and has them examined."""

import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from mcwm_agents.data.logs import minari_dataset
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.logs.sources import DataSource, load_transitions
from mcwm_agents.diagnosis import gap
from mcwm_agents.diagnosis.examination import Examination
from mcwm_agents.diagnosis.replay import EnvReplay
from mcwm_agents.diagnosis.result import Diagnosis
from mcwm_agents.diagnosis.steps import Steps, random_steps
from mcwm_agents.errors import InputError, one_line
from mcwm_agents.interaction import envs, wrappers
from mcwm_agents.interaction.envs import EnvSource
from mcwm_agents.interaction.names import coordinate_names
from mcwm_agents.interaction.vec_envs import SingleEnv
from mcwm_agents.streams import Streams

MIN_STEPS, MAX_STEPS, SIMULATOR_STEPS = 50, 5_000, 3_000


def diagnose(
    simulator: EnvSource | DataSource,
    target: EnvSource | DataSource,
    *,
    steps: int = 1_000,
    seed: int = 0,
    names: tuple[Sequence[str], Sequence[str]] | None = None,
    trusted: bool = False,
) -> Diagnosis:
    """Find whether `simulator` is wrong, where, and by how much. Each side is an env or logged steps.

    :param steps: those taken in a target that is an env, under uniform random actions.
    :param names: of the observation's and the action's coordinates. By default those of an env.
    :param trusted: let a log be a pickle, which runs the code in it.
    """
    for name, value, least in (("steps", steps, MIN_STEPS), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name}: expected a whole number of {least} or more, got {value!r}")
    streams = Streams(int(seed))
    with ExitStack() as opened:
        sim_env, target_env = _open(simulator, "simulator", opened), _open(target, "target", opened)
        expected = _expected(sim_env, target_env, names, trusted)
        # Whatever can be refused comes before the first real step.
        replay = None if sim_env is None else EnvReplay(sim_env, SIMULATOR_STEPS, streams.seed("simulator"))
        simulated = replay.own if replay else _read(simulator, "simulator", expected).at_most(2 * MAX_STEPS)
        if target_env is not None:
            real = _take(target_env, steps, streams.seed("target"))
        else:
            real = _read(target, "target", expected)
        draw = np.random.default_rng(streams.seed("diagnosis"))
        examination = Examination(
            replay, simulated, real.at_most(MAX_STEPS), _names(expected, simulated, real), draw
        )
        return examination.diagnosis(real, partial(envs.another_instance, simulator))


def _is_env(source: Any) -> bool:
    if isinstance(source, str):
        is_path = Path(source).exists() or Path(source).suffix[1:].isalnum()
        return (
            source in gym.registry or ":" in source[2:] or not (is_path or minari_dataset.is_stored(source))
        )
    return isinstance(source, gym.Env | VecEnv) or callable(source)


def _open(source: Any, role: str, opened: ExitStack) -> gym.Env | None:
    if not _is_env(source):
        return None
    by_id = role == "simulator" and isinstance(source, str)
    env = envs.make_simulator(source) if by_id else envs.open_env(source, role)
    if envs.is_recipe(source):
        opened.callback(env.close)
    envs.check_target(env)
    if isinstance(env, VecEnv):
        if env.num_envs != 1:
            raise InputError(f"the {role} must hold one env, and has n_envs={env.num_envs}")
        return env.envs[0] if type(env) is DummyVecEnv else SingleEnv(env)
    return env


def _expected(
    simulator: gym.Env | None, target: gym.Env | None, names: gap.Names | None, trusted: bool
) -> Expected:
    if simulator is not None and target is not None:
        if simulator.unwrapped is target.unwrapped:
            raise InputError("the simulator is the target itself: pass a separate instance")
        envs.check_companion(simulator, "the simulator", target)
    known = [env for env in (target, simulator) if env is not None]
    if not known:
        return Expected(names=names or ((), ()), trusted=trusted)
    own = map(coordinate_names, known)
    # An env with names of its own comes first.
    names = names or min(own, key=lambda pair: pair[0][0] == "obs_0")
    spaces: Any = envs.observation_space(known[0]), known[0].action_space
    _check_names(names, *map(gym.spaces.flatdim, spaces))
    return Expected(*spaces, names, wrappers.time_limit(known[0]), False, trusted)  # type: ignore[call-arg]


def _take(target: gym.Env, count: int, seed: int) -> Steps:
    """Real steps are costly, so if the target fails, those that it has taken are used."""
    rows = []
    try:
        for row in random_steps(target, count, seed, "target"):
            rows.append(row)
    except Exception as error:
        if len(rows) < MIN_STEPS:
            raise
        warnings.warn(
            f"the target failed after {len(rows):,} steps, which are used: {one_line(repr(error))}",
            stacklevel=3,
        )
    return Steps.of(*zip(*rows, strict=True))


def _read(source: Any, role: str, expected: Expected) -> Steps:
    argument = "target_data" if role == "target" else "sim_data"
    steps = Steps.from_rows(load_transitions(source, argument, "cpu", torch.float64, expected).rows)
    if len(steps) < MIN_STEPS:
        label = f" {source}" if isinstance(source, str | os.PathLike) else ""
        raise InputError(f"the {role}'s log{label} has {len(steps)} steps, and {MIN_STEPS} are needed")
    return steps


def _check_names(names: gap.Names, observed: int, actions: int) -> None:
    if tuple(map(len, names)) != (observed, actions):
        raise InputError(f"names: expected {observed} for the observation and {actions} for the action")


def _names(expected: Expected, simulated: Steps, real: Steps) -> gap.Names:
    sizes, others = ((steps.obs.shape[1], steps.action.shape[1]) for steps in (real, simulated))
    if sizes != others:
        raise InputError(
            "the target has {} observed values and {} actions, and the simulator {} and {}".format(
                *sizes, *others
            )
        )
    obs, actions = expected.names
    obs, actions = obs or [f"obs_{i}" for i in range(sizes[0])], actions or list(map(str, range(sizes[1])))
    _check_names((obs, actions), *sizes)
    # The last coordinate is the reward.
    return [f"obs_{n}" if n == "reward" else n for n in obs], [
        f"act_{a.removeprefix('act_')}" for a in actions
    ]
