"""Checks YAML settings against the constructor of an SB3 algorithm that is not ours."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import create_model
from torch import nn

from mcwm_agents.config import BackboneConfig, ProtocolConfig
from mcwm_agents.errors import InputError, unknown
from mcwm_agents.settings import Count, Fraction, Integer, Natural, Positive, Rate, Real, parse

# The run sets these, or they need Python objects.
NOT_SETTINGS = {"self", "policy", "env", "seed", "device", "verbose", "tensorboard_log", "action_noise"}
NOT_SETTINGS |= {"replay_buffer_class", "rollout_buffer_class"}
RANGES: dict[str, Any] = {
    "learning_rate": Positive,
    "gamma": Fraction,
    "tau": Rate,
    "target_entropy": BackboneConfig.model_fields["target_entropy"].annotation,
    "top_quantiles_to_drop_per_net": Natural,
    "policy_kwargs": dict[str, Any] | None,
    **dict.fromkeys(("batch_size", "buffer_size", "train_freq", "n_steps", "stats_window_size"), Count),
    **dict.fromkeys(("policy_delay", "target_update_interval"), Count),
}
KINDS: dict[type, Any] = {bool: bool, int: Integer, float: Real}
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "tanh": nn.Tanh, "elu": nn.ELU}


def constructor_defaults(cls: type) -> dict[str, Any]:
    """A subclass that passes `**kwargs` on takes its parent's arguments too."""
    defaults: dict[str, Any] = {}
    for owner in cls.__mro__:
        parameters = inspect.signature(owner.__init__).parameters.values()  # type: ignore[misc]
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty} | defaults
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return {name: value for name, value in defaults.items() if name not in NOT_SETTINGS and name[0] != "_"}


def parse_settings(cls: type, values: Mapping[str, Any]) -> ProtocolConfig:
    """The protocol's settings, and each argument of `cls` that YAML can hold."""
    fields: dict[str, Any] = {
        name: (RANGES.get(name) or KINDS.get(type(default), Any), default)
        for name, default in constructor_defaults(cls).items()
        if name not in ProtocolConfig.model_fields and (name in values or _is_plain(default))
    }
    return parse(create_model("Settings", __base__=ProtocolConfig, **fields), values)


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, bool | int | float | str)


def constructor_arguments(cls: type, settings: ProtocolConfig, steps: int) -> dict[str, Any]:
    arguments = settings.model_dump(exclude=set(ProtocolConfig.model_fields))
    if "learning_starts" in constructor_defaults(cls):
        # SB3 takes this many random actions, and updates first after the step that follows them.
        arguments["learning_starts"] = settings.initial_steps + max(settings.learning_starts, 1) - 1
    if "buffer_size" in arguments:
        # The rest would stay empty, and still be written into every checkpoint.
        arguments["buffer_size"] = min(arguments["buffer_size"], steps + 1)
    if arguments.get("gradient_steps") == 0:
        raise InputError("gradient_steps: with 0, nothing would be learned")
    if name := (arguments.get("policy_kwargs") or {}).get("activation_fn"):
        if name not in ACTIVATIONS:
            raise InputError(unknown("activation_fn", name, ACTIVATIONS))
        arguments["policy_kwargs"]["activation_fn"] = ACTIVATIONS[name]
    return arguments
