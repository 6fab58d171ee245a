"""The settings that every agent has. A section that is set to None is switched off."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.errors import InputError
from mcwm_agents.interaction import twins
from mcwm_agents.interaction.config import ProtocolConfig, RestorationConfig
from mcwm_agents.nn.precision import Precision
from mcwm_agents.sac.config import SACConfig
from mcwm_agents.schema import Count, Integer, Rows, parse


def _frequency(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 2:
        unit = getattr(value[1], "value", value[1])
        if unit not in ("step", "episode"):
            raise ValueError(f"the unit must be 'step' or 'episode', got {unit!r}")
        return value[0] if unit == "step" else (value[0], unit)
    return value


Frequency = Annotated[Count | tuple[Count, Literal["episode"]], BeforeValidator(_frequency)]


class AgentConfig(SACConfig, ProtocolConfig):
    """
    :param buffer_size: rows in the replay buffer.
    :param batch_size: rows in an update.
    :param train_freq: environment steps between rounds of updates, or (1, "episode") to learn only between
        episodes.
    :param gradient_steps: updates in a round, or -1 for one each environment step. Between episodes, there
        is a round for each step that was taken.
    :param n_steps: the most steps in the return of a real row.
    :param offline_steps: the rounds of updates in `learn(0)`. By default one a logged row, up to 50,000.
    :param budget: the total steps that schedules span, when `learn` is called in pieces.
    :param precision: of the large matrix products. "auto" is bfloat16 on a CPU that has it, else float32.
    :param scaling: whether to work in standard units. "auto" does, except where the method's authors did not.
    :param restoration: when a better actor from an earlier validation is put back at the end, or None.
    """

    buffer_size: Count = 1_000_000
    batch_size: Annotated[Rows, Field(ge=2)] = 256
    train_freq: Frequency = 1
    gradient_steps: Annotated[Integer, Field(le=1_000_000)] = 1
    n_steps: Annotated[Count, Field(le=1_000)] = 1
    offline_steps: Count | None = None
    budget: Count | None = None
    precision: Precision = "auto"
    scaling: bool | Literal["auto"] = "auto"
    restoration: RestorationConfig | None = None

    @property
    def round_steps(self) -> int:
        """The steps that a round of updates stands for."""
        return self.train_freq if isinstance(self.train_freq, int) else 1

    @property
    def update_factor(self) -> int:
        """How many times `gradient_steps` a round of updates takes."""
        return 1

    def keeps_units_of(self, env: VecEnv) -> bool:
        """Whether `scaling="auto"` leaves this env's units alone. The paper's methods keep to the paper."""
        return twins.is_paper_task(env)

    def rate_factor(self, share_done: float) -> float:
        """What the learning rate is multiplied by, so far into the schedules."""
        return 1.0

    @field_validator("gradient_steps")
    @classmethod
    def _some_steps(cls, value: int) -> int:
        if value < 1 and value != -1:
            raise ValueError(f"expected 1 or more, or -1 for one each environment step, got {value}")
        return value

    @model_validator(mode="after")
    def _budget_reaches_online_steps(self) -> Self:
        if self.budget is not None and self.budget <= self.initial_steps:
            raise ValueError(f"budget ({self.budget}) must exceed initial_steps ({self.initial_steps})")
        return self

    def assign(self, values: Mapping[str, Any]) -> None:
        """Change values that are already validated. It works in place, since components share this object."""
        vars(self).update(values)


# Options of SB3's SAC, each with the only value that works here. docs/agents.md gives the reasons.
FIXED_OPTIONS: dict[str, Any] = {
    "replay_buffer_class": None,
    "replay_buffer_kwargs": None,
    "optimize_memory_usage": False,
    "use_sde": False,
    "sde_sample_freq": -1,
    "use_sde_at_warmup": False,
}


def without_fixed_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name, only in FIXED_OPTIONS.items():
        if settings.get(name, only) not in (only, {}):
            raise InputError(f"{name}={settings[name]!r} is not supported: leave it at {only!r}")
    return {name: value for name, value in settings.items() if name not in FIXED_OPTIONS}


def parse_arguments(agent: str, config_class: type[AgentConfig], arguments: Mapping[str, Any]) -> AgentConfig:
    """Build the config from a constructor's arguments. Those for a simulator are refused here."""
    unused = {"sim_env", "sim_data", "sim_steps"} - config_class.model_fields.keys()
    for name in sorted(unused):
        if arguments.get(name) is not None and arguments[name] != 0:
            raise InputError(f"{agent} does not use {name}: leave it out")
    settings = {name: value for name, value in arguments.items() if name not in unused}
    return parse(
        config_class, without_fixed_options(settings | {"policy_kwargs": settings.get("policy_kwargs") or {}})
    )
