"""Opens an env from an id or a factory, and checks that an agent can use it."""

import inspect
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

import mcwm_envs
from mcwm_agents.data import observations
from mcwm_agents.errors import InputError, one_line, unknown
from mcwm_agents.interaction import twins, wrappers
from mcwm_agents.interaction.rules import Rules
from mcwm_agents.interaction.step_api import FiveValues, five_values
from mcwm_envs.rules import TaskRules

EnvSource = gym.Env | VecEnv | str | Callable[[], gym.Env | VecEnv]

VECTOR_SPACES = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiBinary, gym.spaces.MultiDiscrete)


def is_recipe(source: object) -> bool:
    """Whether it is an id or a factory, from which envs are opened, and not itself an env."""
    return isinstance(source, str) or callable(source)


def make_env(env_id: str, **kwargs: Any) -> gym.Env:
    if env_id.lower().endswith((".npz", ".csv", ".hdf5", ".h5", ".pkl")):
        raise InputError(
            f"{env_id} is no environment: pass it as sim_data (--sim-data) or target_data (--target-data)"
        )
    try:
        env = gym.make(env_id, **kwargs)
    except gym.error.UnregisteredEnv:
        name = env_id.rpartition(":")[2]
        raise InputError(unknown("environment", name, gym.registry, mcwm_envs.SUITE)) from None
    except (gym.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        raise InputError(f"cannot make {env_id}: {one_line(error, 400)}") from error
    *around, core = wrappers.layers(env)
    if around and not wrappers.is_known_simulation(core):
        around[-1].env = FiveValues(core)
    return env


def open_env(source: EnvSource, role: str) -> gym.Env | VecEnv:
    env = make_env(source) if isinstance(source, str) else source() if callable(source) else source
    if not isinstance(env, gym.Env | VecEnv):
        raise InputError(f"{role} must be a Gymnasium env, an id or a factory, not {type(env).__name__}")
    return env


def open_target(source: EnvSource) -> VecEnv:
    """The checked training env. One that is opened here closes when its VecEnv is closed or freed."""
    opened = is_recipe(source)
    if isinstance(source, str):
        # As in SB3, an env made from its id can be recorded.
        with suppress(InputError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")
            source = make_env(source, render_mode="rgb_array")
    env = open_env(source, "env")
    with ExitStack() as on_failure:
        if opened:
            on_failure.callback(env.close)
        check_target(env)
        venv = vectorised(env)
        on_failure.pop_all()
    if opened:
        # Tied to the VecEnv and not to the agent, because `get_env` lets it outlive the agent.
        # A finalizer that held the VecEnv itself would keep it alive, so it holds a shallow copy.
        held = object.__new__(type(venv))
        vars(held).update(vars(venv))
        venv.close = weakref.finalize(venv, held.close)  # type: ignore[method-assign]
    return venv


def vectorised(env: gym.Env | VecEnv) -> VecEnv:
    """As SB3 would wrap it."""
    return BaseAlgorithm._wrap_env(monitored(env) if isinstance(env, gym.Env) else env)


def monitored(env: gym.Env) -> gym.Env:
    """The env as a VecEnv can hold it."""
    if any(len(path) > 1 for path, _ in observations.parts(env.observation_space)):
        env = FlatRows(env)
    if is_wrapped(env, Monitor):
        return env
    return Monitor(env if wrappers.is_known_simulation(env) else FiveValues(env))


class FlatRows(gym.ObservationWrapper):
    """For a space of spaces of spaces, which a VecEnv cannot hold."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.nested_space = space = env.observation_space
        size, dtype = gym.spaces.flatdim(space), observations.flat_dtype(space).type
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), dtype)

    def observation(self, observation: Any) -> np.ndarray:
        return observations.flatten(self.nested_space, observation)[0]

    def step(self, action: Any) -> Any:
        obs, *rest = five_values(self.env.step(action))
        return self.observation(obs), *rest


def observation_space(env: gym.Env | VecEnv) -> gym.Space:
    """The space as the user's env has it."""
    flattened = (layer.nested_space for layer in wrappers.layers(env) if isinstance(layer, FlatRows))
    return next(flattened, env.observation_space)


def require_spaces(env: gym.Env | VecEnv, observed: gym.Space, actions: gym.Space) -> None:
    """As SB3's check, but the order of a Dict's keys counts too."""
    own = observation_space(env)
    if own != observed or observations.layout(own) != observations.layout(observed):
        raise InputError(f"Observation spaces do not match: {one_line(observed)} != {one_line(own)}")
    if env.action_space != actions:
        raise InputError(f"Action spaces do not match: {one_line(actions)} != {one_line(env.action_space)}")


def check_target(env: gym.Env | VecEnv) -> None:
    if isinstance(env, VecEnv) and (normaliser := unwrap_vec_normalize(env)):
        around, inside = wrappers.unknown_wrappers(env), wrappers.unknown_wrappers(normaliser)
        if len(around) > len(inside):
            raise InputError(f"{around[0]} would be given normalised values: put VecNormalize around it")
    _check_observations(env.observation_space)
    if not isinstance(env.action_space, gym.spaces.Box):
        raise InputError(f"the action space must be a Box, not {one_line(env.action_space)}")
    if not env.action_space.low.size:
        raise InputError(f"the action space is empty: it has the shape {env.action_space.shape}")
    _check_actions(env.action_space)


def _check_observations(space: gym.Space) -> None:
    if not isinstance(space, gym.spaces.Box | gym.spaces.Dict | gym.spaces.Tuple):
        raise InputError(f"the observation space must be a Box, a Dict or a Tuple, not {one_line(space)}")
    for path, part in observations.parts(space):
        name = "the observation space" + "".join(f"[{key!r}]" for key in path)
        if not isinstance(part, VECTOR_SPACES):
            raise InputError(f"{name} is {one_line(part)}, which is no vector of a fixed size")
        if is_image_space(part):
            raise InputError(f"{name} is an image, {part}, and the networks here take vectors")
    if not gym.spaces.flatdim(space):
        raise InputError(f"the observation space is empty: it has the shape {space.shape}")


def _check_actions(space: gym.spaces.Box) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        # The largest float is a common way to write "unbounded".
        bounded = (
            np.issubdtype(space.dtype, np.floating) and np.isfinite(np.float32(space.high - space.low)).all()
        )
    if not bounded:
        raise InputError(f"the action space must be continuous and bounded, not {one_line(space)}")
    if (space.low == space.high).all():
        raise InputError(
            f"the action space {one_line(space)} holds a single action, so nothing can be learned"
        )


def check_companion(env: gym.Env, role: str, target: gym.Env | VecEnv) -> None:
    own, other = observation_space(env), observation_space(target)
    if observations.layout(own) != observations.layout(other):
        raise InputError(f"{role} observes {_brief(own)}, but the target {_brief(other)}")
    if not same_bounds(env.action_space, target.action_space):
        raise InputError(
            f"{role} acts in {one_line(env.action_space)}, but the target in {one_line(target.action_space)}"
        )
    wrappers.check_statistics(target, env, role)


def _brief(space: gym.Space) -> str:
    return f"a Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else one_line(space)


def same_bounds(one: gym.Space, other: gym.Space) -> bool:
    """Compare two boxes' bounds. Unlike `==`, this accepts float32 beside float64."""
    if not (
        isinstance(one, gym.spaces.Box) and isinstance(other, gym.spaces.Box) and one.shape == other.shape
    ):
        return False
    return np.allclose([one.low, one.high], [other.low, other.high], atol=0)


def env_rules(env: gym.Env | VecEnv) -> TaskRules | Rules | None:
    """Return the env's own rules, unless a wrapper may have changed the observations that they read."""
    layers = wrappers.layers(env)
    core = layers[-1]
    found = [inspect.getattr_static(layer, "rules", None) and layer.rules for layer in layers]
    if isinstance(core, VecEnv) and core.has_attr("rules"):
        found[-1] = core.get_attr("rules")[0]
    for depth, rules in enumerate(found):
        if isinstance(rules, TaskRules | Rules):
            inner = wrappers.unknown_wrappers(layers[depth]) if layers[depth] is not core else []
            around = wrappers.unknown_wrappers(env)
            if len(around) == len(inner):
                return rules
            warnings.warn(
                f"the env's rules are not used, because the wrapper {around[0]} may change their inputs: "
                "if they still hold, pass rules=env.unwrapped.rules or give the wrapper a `rules` attribute",
                stacklevel=2,
            )
            break
    return None


def make_simulator(env_id: str, **kwargs: Any) -> gym.Env:
    # A task's default domain is the target, whose steps must not be counted as simulated.
    return make_env(env_id, **({"domain": "simulator"} if is_task_id(env_id) else {}) | kwargs)


def another_instance(source: Any, simulator: gym.Env) -> gym.Env:
    """A second env like `simulator`, which was opened from `source`."""
    if is_recipe(source):
        found = make_simulator(source) if isinstance(source, str) else open_env(source, "the simulator")
        if isinstance(found, gym.Env) and found.unwrapped is not simulator.unwrapped:
            return found
    try:
        return deepcopy(simulator)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"the simulator cannot be copied ({one_line(error)}): pass its id, or a function that makes one"
        ) from error


def is_task_id(env_id: str) -> bool:
    return env_id.rpartition(":")[2] in mcwm_envs.ALL_IDS


def missing_simulator(agent: str, target: VecEnv | None, alternative: str = "") -> InputError:
    obstacle = twins.obstacle(target, True) if target is not None and twins.is_task(target) else None
    reason = (
        f"The task cannot supply its own, because {obstacle}"
        if obstacle
        else "Only a task of the suite brings its own"
    )
    return InputError(f"{agent} needs a simulator: pass sim_env (--sim-env){alternative}. {reason}")
