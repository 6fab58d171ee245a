"""Every setting of the agents, with the method's value as its default. A section set to None is off."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from mcwm_agents.errors import InputError
from mcwm_agents.interaction.config import ProtocolConfig, RestorationConfig
from mcwm_agents.nn.precision import Precision
from mcwm_agents.sac.config import LearnerConfig, PolicyConfig
from mcwm_agents.schema import (
    Count,
    Fraction,
    Integer,
    Positive,
    Rate,
    Real,
    Rows,
)


class AgentConfig(ProtocolConfig):
    learning_rate: Positive | Callable[[float], float] = 3e-4
    buffer_size: Count = 1_000_000
    batch_size: Annotated[Rows, Field(ge=2)] = 256
    tau: Rate = 0.005
    gamma: Fraction = 0.99
    train_freq: Count = 1
    gradient_steps: Annotated[Integer, Field(le=1_000_000)] = 1
    ent_coef: str | Positive = "auto_0.2"
    target_entropy: Real | Literal["auto"] = "auto"
    policy_kwargs: PolicyConfig = PolicyConfig()
    budget: Count | None = None
    precision: Precision = "auto"
    scaling: bool | Literal["auto"] = "auto"
    learner: LearnerConfig = LearnerConfig()
    restoration: RestorationConfig | None = None

    @field_validator("train_freq", mode="before")
    @classmethod
    def _in_steps(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            if getattr(value[1], "value", value[1]) != "step":
                raise ValueError("only a frequency in steps is supported")
            return value[0]
        return value

    @field_validator("gradient_steps")
    @classmethod
    def _some_steps(cls, value: int) -> int:
        if value < 1 and value != -1:
            raise ValueError(f"expected 1 or more, or -1 for one each environment step, got {value}")
        return value

    @field_validator("ent_coef")
    @classmethod
    def _auto_or_number(cls, value: str | float) -> str | float:
        try:
            valid = 0 < entropy_setting(value)[0] < math.inf
        except ValueError:
            valid = False
        if not valid:
            raise ValueError(f"expected 'auto', 'auto_<start>' or a positive number, got {value!r}")
        return value

    @model_validator(mode="after")
    def _budget_reaches_online_steps(self) -> Self:
        if self.budget is not None and self.budget <= self.initial_steps:
            raise ValueError(f"budget ({self.budget}) must exceed initial_steps ({self.initial_steps})")
        return self


class EnsembleSACConfig(AgentConfig):
    env_is_simulator: bool = False


# Options of SB3's SAC, each with the only value that works here.
FIXED_OPTIONS: dict[str, Any] = {
    "replay_buffer_class": None,
    "replay_buffer_kwargs": None,
    "optimize_memory_usage": False,
    "n_steps": 1,
    "target_update_interval": 1,
    "use_sde": False,
    "sde_sample_freq": -1,
    "use_sde_at_warmup": False,
}


def without_fixed_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name, only in FIXED_OPTIONS.items():
        if settings.get(name, only) not in (only, {}):
            raise InputError(f"{name}={settings[name]!r} is not supported: leave it at {only!r}")
    return {name: value for name, value in settings.items() if name not in FIXED_OPTIONS}


def entropy_setting(ent_coef: str | float) -> tuple[float, bool]:
    """α at the start, and whether it is learned. Plain 'auto' starts from the method's value."""
    if ent_coef == "auto":
        ent_coef = AgentConfig.model_fields["ent_coef"].default
    text = str(ent_coef)
    return float(text.removeprefix("auto_")), text.startswith("auto_")
