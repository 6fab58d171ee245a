"""Saves an agent as a `ModelFile`, and builds one from it. Code is the caller's to pass to `load`."""

import inspect
import sys
import warnings
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import gymnasium as gym
import torch
from stable_baselines3.common.utils import ConstantSchedule, get_system_info
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from mcwm_agents.agents.config import AgentConfig, without_fixed_options
from mcwm_agents.agents.settings import BUILT_IN, overridden, refuse_changes
from mcwm_agents.errors import InputError, unknown
from mcwm_agents.interaction.envs import EnvSource, require_spaces
from mcwm_agents.registry import class_name, nearest_algorithm
from mcwm_agents.saving import archive, format1, pickles
from mcwm_agents.saving.model_file import LOOP, SB3_ATTRIBUTES, ModelFile
from mcwm_agents.saving.state import is_component, restore, restore_attribute, snapshot
from mcwm_agents.saving.values import is_data
from mcwm_agents.schema import parse

if TYPE_CHECKING:
    from mcwm_agents.agents.base import BaseAgent

Agent = TypeVar("Agent", bound="BaseAgent")

# The arguments that `load` gives to a constructor that takes them, and those that it sets as attributes.
INPUTS = ("candidates", "sim_data", "sim_env")
ATTRIBUTES = (
    *("action_noise", "cuda_graphs", "eval_env", "rules", "seed"),
    *("stats_window_size", "tensorboard_log", "verbose"),
)
# The arguments that may be the user's own code.
CODE = ("action_noise", "candidates", "learning_rate", "policy", "rules")
# An agent's attributes that are built anew, and need no saving.
NOT_STATE = ("config", "_collector", "_metrics")
SPACES = ("observation_space", "action_space")


def no_schedule(progress_remaining: float) -> float:
    """The learning rate of an agent that was loaded without its schedule."""
    return 0.0


def missing_code(agent: "BaseAgent") -> list[str]:
    """The user's code that the agent was saved with, and has not been given since."""
    return [name for name in agent._left_out if getattr(agent, name) in (None, no_schedule)]


def save(agent: "BaseAgent", path: archive.Location, exclude: set[str]) -> None:
    arguments = {name: getattr(agent, name) for name in (*SPACES, "seed", "verbose", "tensorboard_log")}
    arguments |= {"root_seed": agent._streams.root_seed, "stats_window_size": agent._stats_window_size}
    if isinstance(agent.sim_env, str):
        arguments["sim_env"] = agent.sim_env
    config, left_out = agent.config.model_dump(mode="json", exclude={"learning_rate"}), missing_code(agent)
    code: dict[str, Any] = {
        "action_noise": getattr(agent.action_noise, "base_noise", agent.action_noise),
        "rules": agent.rules,
    }
    (code if callable(agent.learning_rate) else config)["learning_rate"] = agent.learning_rate
    if agent.policy_class is not agent.policy_aliases["MlpPolicy"]:
        code["policy"] = agent.policy_class
    arguments |= {name: value for name, value in code.items() if value is not None and is_data(value)}
    left_out += [name for name, value in code.items() if not is_data(value) and name not in left_out]

    components = agent._components()
    loop = {key: getattr(agent, name) for key, name in LOOP.items()}
    if agent.n_envs > 1:
        loop["last_obs"] = None
    if episodes := loop["recent_episodes"]:
        # A monitor can be told to record any object in `info`.
        plain = ({name: value for name, value in info.items() if is_data(value)} for info in episodes)
        loop["recent_episodes"] = deque(plain, episodes.maxlen)
    state = snapshot(components | dict.fromkeys(exclude & {"replay_buffer"}))
    added = _added_attributes(agent, components, exclude)
    weights = agent.policy.state_dict()
    ModelFile(_kind(type(agent)), config, left_out, weights, state, arguments, loop, *added).write(path)


def _added_attributes(
    agent: "BaseAgent", components: Mapping[str, Any], exclude: set[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plain values, and the states of the components, that a user or a subclass has added."""
    values, states, listed = {}, {}, {id(part) for part in components.values() if part is not None}
    for name, value in vars(agent).items():
        if _is_built_in(agent, name) or name in exclude or id(value) in listed:
            continue
        if is_component(value) or isinstance(value, nn.Parameter):
            states[name] = snapshot(value)
        elif is_data(value):
            values[name] = value
        elif not (callable(value) or isinstance(value, gym.Env | VecEnv)):
            warnings.warn(
                f"the agent's {name} is not saved, since a model file holds only data: give it `state_dict` "
                "and `load_state_dict`, or name it in `exclude`",
                stacklevel=4,
            )
    return values, states


def _is_built_in(agent: "BaseAgent", name: str) -> bool:
    classes = (cls for cls in type(agent).__mro__ if cls.__module__.startswith("mcwm_agents."))
    return name in SB3_ATTRIBUTES or name in NOT_STATE or any(name in vars(cls) for cls in classes)


def _kind(cls: type) -> str:
    """The name in the file, which a user's subclass shares with the agent that it extends."""
    return class_name(nearest_algorithm(cls))


def read(cls: type["BaseAgent"], path: archive.Location, device: torch.device) -> ModelFile:
    file = archive.Archive(path, _kind(cls), device)
    with file.reading():
        return (
            format1.migrate(file, cls.config_class.model_fields)
            if format1.STATE in file
            else ModelFile.read(file)
        )


def print_systems(cls: type["BaseAgent"], path: archive.Location) -> None:
    saved = archive.Archive(path, _kind(cls), torch.device("cpu")).zip.read(archive.SYSTEM).decode()
    print("== CURRENT SYSTEM INFO ==", get_system_info(print_info=False)[1], sep="\n")
    print("== SAVED MODEL SYSTEM INFO ==", saved, sep="\n")


def load(
    cls: type[Agent],
    path: archive.Location,
    env: EnvSource | None,
    device: torch.device,
    custom_objects: dict[str, Any],
    kwargs: dict[str, Any],
    same_target: bool | None,
    trusted: bool,
) -> Agent:
    given, settings = _given(cls, custom_objects, kwargs), cls.config_class.model_fields.keys()
    file = read(cls, path, device)
    code = _unpickle(file, path, {*given, *custom_objects}, trusted)
    given |= {name: code.pop(name) for name in code.keys() & {*CODE, *SPACES}}
    if "policy" in file.left_out and "policy" not in given:
        raise InputError(f"{path} was saved with a policy class of its own: pass it to `load` as `policy`")
    inputs = {name: given[name] for name in given.keys() & INPUTS}
    agent = cls(given.get("policy", "MlpPolicy"), env, device=device, _init_setup_model=False, **inputs)
    try:
        agent._trusts_logs = trusted
        before = _configure(agent, file, {name: given[name] for name in given.keys() & settings})
        _set_arguments(agent, file.arguments | given)
        if not inputs.keys() & {"sim_env", "sim_data"} and _opens_safely(
            file.arguments.get("sim_env"), trusted
        ):
            agent.sim_env = file.arguments["sim_env"]
        agent._left_out = [name for name in file.left_out if name not in given]
        agent._setup_model()
        file.user_values = {name: value for name, value in file.user_values.items() if name not in inputs}
        _restore(
            agent, file, code | {name: custom_objects[name] for name in custom_objects.keys() - given.keys()}
        )
        if "stats_window_size" in given:
            agent.ep_info_buffer = None
        agent._finish_loading(before, same_target)
        agent.set_random_seed(given.get("seed"))
    except BaseException:
        agent.close()
        raise
    return agent


def _given(cls: type["BaseAgent"], custom_objects: dict[str, Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The settings and inputs that the caller names. As in SB3, `custom_objects` may hold others too."""
    inputs = inspect.signature(cls).parameters.keys() & INPUTS
    known = {*cls.config_class.model_fields, *ATTRIBUTES, *inputs, "policy"}
    kwargs, custom_objects = without_fixed_options(kwargs), without_fixed_options(custom_objects)
    if strangers := sorted(kwargs.keys() - known):
        raise InputError(unknown("setting", strangers[0], known))
    if custom_objects.get("learning_rate") == 0:
        # RL Zoo's `enjoy` passes this for a model that it will only run.
        custom_objects["learning_rate"] = ConstantSchedule(0.0)
    if "policy_class" in custom_objects:
        custom_objects["policy"] = custom_objects["policy_class"]
    return {name: value for name, value in custom_objects.items() if name in {*known, *SPACES}} | kwargs


def _unpickle(file: ModelFile, path: archive.Location, replaced: set[str], trusted: bool) -> dict[str, Any]:
    """The user's code in a file of format 1, apart from what the caller has replaced."""
    wanted = [name for name in file.pickles if name not in replaced]
    if wanted and not trusted:
        how = (f"{name}=..." if name in CODE else f"custom_objects={{{name!r}: ...}}" for name in wanted)
        raise InputError(
            f"{path} holds code, and `load` runs none from a file: pass your own as {' and '.join(how)}, "
            "or trusted=True (--trusted) if you trust the file"
        )
    return {name: pickles.run(file.pickles[name]) for name in wanted}


def _set_arguments(agent: "BaseAgent", arguments: Mapping[str, Any]) -> None:
    if agent.env is not None:
        require_spaces(agent.env, *(arguments[name] for name in SPACES))
    for name in arguments.keys() & {*ATTRIBUTES, *SPACES}:
        setattr(agent, "_stats_window_size" if name == "stats_window_size" else name, arguments[name])
    agent._streams.reseed(arguments["root_seed"])


def _configure(agent: "BaseAgent", file: ModelFile, changes: dict[str, Any]) -> AgentConfig:
    """Give the agent the file's config with `changes`, and return the file's own."""
    # A subclass's constructor may have set the schedule again.
    own = agent.config.learning_rate
    rate = file.arguments.get("learning_rate", own if callable(own) else no_schedule)
    before = parse(agent.config_class, {"learning_rate": rate} | file.config)
    config = overridden(before, {k: v for k, v in changes.items() if (k, v) != ("scaling", "auto")})
    refuse_changes(before, config, BUILT_IN, "the saved networks were built with it")
    agent.config.assign(dict(config))
    return before


def _opens_safely(env_id: object, trusted: bool) -> bool:
    """An id of the form module:Id imports that module, which a file must not be able to ask for."""
    return isinstance(env_id, str) and (
        trusted or ":" not in env_id or env_id.partition(":")[0] in sys.modules
    )


def _restore(agent: "BaseAgent", file: ModelFile, objects: Mapping[str, Any]) -> None:
    """`objects` come from the caller, and stand for the attributes of the same names in the file."""
    restore(agent.policy, file.weights, "policy")
    restore(agent._components(), {"env_normalisation": None} | file.components, "agent")
    vars(agent).update({name: file.loop[key] for key, name in LOOP.items()})
    for name, value in file.user_values.items():
        # A file never replaces a method, a setting or a component.
        if not _is_built_in(agent, name) and is_data(getattr(agent, name, None)):
            setattr(agent, name, value)
    for name in objects.keys() & {*file.pickles, *file.user_values, *file.user_components}:
        setattr(agent, name, objects[name])
    for name, state in file.user_components.items():
        if name not in vars(agent) or (getattr(agent, name) is None and isinstance(state, dict)):
            raise InputError(
                f"the file has weights for {name!r}, which this agent lacks: load it with the class that "
                "saved it, or pass one in custom_objects"
            )
        restore_attribute(agent, name, state, name)
