"""The settings of SAC, with the paper's values as their defaults."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from mcwm_agents.nn.mlp import Activation
from mcwm_agents.schema import Count, Fraction, Layers, Members, NonNegative, Positive, Section


class NetArch(Section):
    pi: Layers = (256, 256, 256, 256)
    qf: Layers = (256, 256, 256)


class PolicyConfig(Section):
    net_arch: NetArch = NetArch()
    n_critics: Members = 3
    activation_fn: Activation = "relu"

    @field_validator("net_arch", mode="before")
    @classmethod
    def _one_list_serves_both(cls, value: Any) -> Any:
        return {"pi": value, "qf": value} if isinstance(value, list | tuple) else value

    @field_validator("activation_fn", mode="before")
    @classmethod
    def _torch_class_by_name(cls, value: Any) -> Any:
        return value.__name__.lower() if isinstance(value, type) else value


class LearnerConfig(Section):
    policy_delay: Count = 2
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
