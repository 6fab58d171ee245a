"""Checks YAML settings against the constructor of any other SB3 algorithm."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, create_model
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn

from mcwm_agents.agents.config import AgentConfig, Frequency
from mcwm_agents.errors import InputError, unknown
from mcwm_agents.interaction.config import ProtocolConfig
from mcwm_agents.memory import require_bytes, require_memory, require_network
from mcwm_agents.nn.optimiser import optimiser_class
from mcwm_agents.registry import constructor_parameters
from mcwm_agents.schema import (
    Count,
    Fraction,
    Integer,
    Layers,
    Natural,
    Positive,
    Rate,
    Real,
    Repeats,
    Rows,
    Section,
    parse,
)
from mcwm_agents.zoo.run import rl_zoo_format

# The run sets these, or they need Python objects.
NOT_SETTINGS = {"self", "policy", "env", "seed", "device", "verbose", "tensorboard_log", "action_noise"}
NOT_SETTINGS |= {"replay_buffer_class", "rollout_buffer_class"}
RANGES: dict[str, Any] = {
    "learning_rate": Positive | Annotated[str, Field(pattern="^lin_")],
    "clip_range": Positive | Annotated[str, Field(pattern="^lin_")],
    "train_freq": Frequency,
    "gamma": Fraction,
    "tau": Rate,
    "target_entropy": AgentConfig.model_fields["target_entropy"].annotation,
    "top_quantiles_to_drop_per_net": Natural,
    "policy_kwargs": dict[str, Any] | None,
    "gradient_steps": Annotated[Integer, Field(le=1_000_000)],
    **dict.fromkeys(("batch_size", "n_steps"), Rows),
    **dict.fromkeys(("n_epochs", "stats_window_size"), Repeats),
    **dict.fromkeys(("buffer_size", "policy_delay", "target_update_interval"), Count),
}
KINDS: dict[type, Any] = {bool: bool, int: Integer, float: Real}
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "tanh": nn.Tanh, "elu": nn.ELU}
ACTIVATIONS |= {"leakyrelu": nn.LeakyReLU, "gelu": nn.GELU, "mish": nn.Mish}


def constructor_defaults(cls: type) -> dict[str, Any]:
    optional = (p for p in constructor_parameters(cls).values() if p.default is not p.empty)
    return {p.name: p.default for p in optional if p.name not in NOT_SETTINGS and p.name[0] != "_"}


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


def constructor_arguments(cls: type, settings: ProtocolConfig, most_rows: int) -> dict[str, Any]:
    arguments = settings.model_dump(exclude=set(ProtocolConfig.model_fields))
    if "learning_starts" in constructor_defaults(cls):
        # SB3 takes this many random actions, and updates first after the step that follows them.
        arguments["learning_starts"] = settings.initial_steps + max(settings.learning_starts, 1) - 1
    if "buffer_size" in arguments:
        # The rest would stay empty, and still be written into every checkpoint.
        arguments["buffer_size"] = min(arguments["buffer_size"], most_rows)
    if arguments.get("gradient_steps") == 0:
        raise InputError("gradient_steps: with 0, nothing would be learned")
    policy = arguments.get("policy_kwargs") or {}
    if name := policy.get("activation_fn"):
        if str(name).lower() not in ACTIVATIONS:
            raise InputError(unknown("activation_fn", name, ACTIVATIONS))
        policy["activation_fn"] = ACTIVATIONS[name.lower()]
    if name := policy.get("optimizer_class"):
        policy["optimizer_class"] = RMSpropTFLike if name == "RMSpropTFLike" else optimiser_class(str(name))
    return arguments | rl_zoo_format.schedules(arguments)


class _PolicySizes(Section):
    """The arguments of SB3's policies that decide how much memory they take."""

    model_config = ConfigDict(extra="ignore")

    net_arch: Layers | dict[str, Layers] | None = None
    n_critics: Annotated[Count, Field(le=1_024)] = 2
    n_quantiles: Annotated[Count, Field(le=10_000)] = 1


def check_sizes(arguments: Mapping[str, Any], obs_size: int, action_size: int) -> None:
    """Refuses a replay, network or batch that is too large, before SB3 allocates it."""
    for name in ("buffer_size", "n_steps"):
        rows = arguments.get(name, 1)
        require_memory(f"{name}={rows:,}", rows, obs_size, action_size)
    policy, batch_size = (
        parse(_PolicySizes, arguments.get("policy_kwargs") or {}),
        arguments.get("batch_size", 1),
    )
    layouts = (
        policy.net_arch.values() if isinstance(policy.net_arch, dict) else [policy.net_arch or (256, 256)]
    )
    for hidden in layouts:
        sizes = (obs_size + action_size, *hidden, policy.n_quantiles)
        require_network("policy_kwargs.net_arch", sizes, policy.n_critics, batch_size)
    # TQC's loss compares every quantile with every other.
    require_bytes("policy_kwargs.n_quantiles", 12 * batch_size * (policy.n_critics * policy.n_quantiles) ** 2)
