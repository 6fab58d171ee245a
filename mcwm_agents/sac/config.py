"""The settings of SAC, with the paper's values as their defaults."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mcwm_agents.nn.mlp import Activation
from mcwm_agents.nn.optimiser import optimiser_name
from mcwm_agents.schema import Count, Fraction, Layers, NonNegative, Positive, Rate, Real, Section

CriticCount = Annotated[Count, Field(le=1_024)]


class NetArch(Section):
    pi: Layers = (256, 256, 256, 256)
    qf: Layers = (256, 256, 256)


class PolicyConfig(Section):
    net_arch: NetArch = NetArch()
    n_critics: CriticCount = 3
    activation_fn: Activation = "relu"
    critic_init: Literal["fan_in", "fan_out"] = "fan_out"
    actor_head_bound: Positive | None = 0.003
    optimizer_class: str = "Adam"
    optimizer_kwargs: dict[str, Any] | None = None

    @field_validator("net_arch", mode="before")
    @classmethod
    def _one_list_serves_both(cls, value: Any) -> Any:
        return {"pi": value, "qf": value} if isinstance(value, list | tuple) else value

    @field_validator("activation_fn", mode="before")
    @classmethod
    def _torch_class_by_name(cls, value: Any) -> Any:
        return value.__name__.lower() if isinstance(value, type) else str(value).lower()

    @field_validator("optimizer_class", mode="before")
    @classmethod
    def _optimiser_by_name(cls, value: Any) -> Any:
        return optimiser_name(value) if isinstance(value, type) else value


class LearnerConfig(Section):
    policy_delay: Count = 2
    ent_coef_delay: Count = 1
    critic_spread_penalty: NonNegative = 0.01
    actor_pessimism: NonNegative = 2.0
    cloning_weight: NonNegative = 1e-3
    min_ent_coef: Positive = 0.01
    max_ent_coef: Positive = 0.6
    reward_scale_rate: Fraction = 0.01

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_ent_coef > self.max_ent_coef:
            raise ValueError("min_ent_coef is above max_ent_coef")
        return self


class SACConfig(Section):
    """
    :param learning_rate: of Adam, as a number or a function of the remaining progress, from 1 to 0.
    :param tau: the rate at which the target critics follow the critics.
    :param target_update_interval: they follow at one in this many of the actor's steps.
    :param gamma: the discount.
    :param ent_coef: the entropy coefficient α. "auto_0.2" learns it, starting from 0.2.
    :param target_entropy: what a learned α aims at. "auto" is proportional to the number of actions.
    :param policy_kwargs: `net_arch`, `n_critics`, `activation_fn`, the optimiser and the initial weights.
    :param learner: the weights in the losses, the delays of the actor and of α, and the bounds of α.
    """

    learning_rate: Positive | Callable[[float], float] = 3e-4
    tau: Rate = 0.005
    target_update_interval: Count = 1
    gamma: Fraction = 0.99
    ent_coef: str | Positive = "auto_0.2"
    target_entropy: Real | Literal["auto"] = "auto"
    policy_kwargs: PolicyConfig = PolicyConfig()
    learner: LearnerConfig = LearnerConfig()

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


def entropy_setting(ent_coef: str | float) -> tuple[float, bool]:
    """α at the start, and whether it is learned. Plain 'auto' starts from the method's value."""
    if ent_coef == "auto":
        ent_coef = SACConfig.model_fields["ent_coef"].default
    text = str(ent_coef)
    return float(text.removeprefix("auto_")), text.startswith("auto_")
