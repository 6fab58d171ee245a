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
from mcwm_agents.settings import (
    Count,
    Fraction,
    Integer,
    Layers,
    Members,
    Natural,
    NonNegative,
    Positive,
    Rate,
    Real,
    Repeats,
    Rows,
    Section,
    Share,
)

Activation = Literal["relu", "silu", "tanh", "elu"]
Precision = Literal["auto", "float32", "bfloat16"]

# In an env without a time limit, this many steps stand for an episode in validation and in a budget.
UNENDING_STEPS = 1_000
# The final test, which is played once, goes further.
MAX_TEST_STEPS = 10_000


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


class EpisodesConfig(Section):
    episodes: Repeats
    first_seed: Natural

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)


class ValidationConfig(EpisodesConfig):
    episodes: Repeats = 5
    first_seed: Natural = 10_000
    max_steps: Count | None = None
    checkpoints: Count = 8


class RestorationConfig(Section):
    min_gain: NonNegative = 0.05
    max_extra_violations: NonNegative = 1.0


class FitConfig(Section):
    """Supervised training with early stopping, at the first fit and at each refit."""

    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 1e-4
    batch_size: Rows = 256
    epochs: Count = 100
    patience: Count = 20
    refit_epochs: Count = 20
    refit_patience: Count = 3


class GaussiansConfig(Section):
    members: Members = 5
    hidden: Layers = (200, 200, 200)
    min_log_variance: Real = -10.0
    max_log_variance: Real = 0.5
    bound_penalty: NonNegative = 0.01


class EnsembleConfig(GaussiansConfig, FitConfig):
    pass


class AdditionsConfig(Section):
    frequencies: tuple[Positive, ...] = (1.0, 3.0, 5.0)
    rounds: Natural = 3
    proposals: Count = 10
    min_gain: Fraction = 0.01
    max_coefficient: Positive = 5.0


class ProximityConfig(Section):
    recent: Count = 2_000
    neighbours: Count = 8
    floor: Fraction = 0.1


class ResidualConfig(FitConfig):
    backend: Literal["sparse", "dense"] = "sparse"
    dense_hidden: Layers = (64, 64)
    max_features: Count = 6_000
    ridge: Positive = 0.05
    threshold: NonNegative = 0.05
    additions: AdditionsConfig = AdditionsConfig()
    remainder_hidden: Layers = (32,)
    reward_hidden: Layers = (64,)
    weighted_refits: ProximityConfig | None = ProximityConfig()


class TerminationHeadConfig(FitConfig):
    weight_decay: NonNegative = 0.0
    hidden: Layers = (64,)
    min_terminal_rows: Count = 20


class SplitConfig(Section):
    selection: Share = 0.1
    calibration: Share = 0.1

    def sizes(self, rows: int) -> tuple[int, int, int]:
        """How many of `rows` go to fit, selection and calibration."""
        selection, calibration = round(rows * self.selection), round(rows * self.calibration)
        sizes = rows - selection - calibration, selection, calibration
        if min(sizes) < 1:
            raise InputError(
                f"{rows} initial target rows split into {sizes} for fit, selection and calibration, "
                "and each part needs at least one"
            )
        return sizes


class RefitConfig(Section):
    every: Count = 1_000
    max_rows: Count = 50_000
    holdout_every: Annotated[Integer, Field(ge=2)] = 10

    def require_holdout(self, name: str, rows: int) -> None:
        if rows < self.holdout_every:
            raise InputError(f"{name} ({rows}) must be {self.holdout_every} or more to hold a row out")

    @model_validator(mode="after")
    def _enough_rows(self) -> Self:
        self.require_holdout("max_rows", self.max_rows)
        return self


class ConfidenceConfig(Section):
    hidden: Layers = (128, 128)
    learning_rate: Positive = 3e-4
    tau: Rate = 0.005
    gamma: Annotated[Real, Field(ge=0, lt=1)] = 0.5
    rows: Rows = 4_096
    steps: Repeats = 200
    batch_size: Rows = 256
    initial_error_scale: Positive = 1e-3
    error_scale_rate: Rate = 0.1
    min_error_scale: Positive = 1e-8
    diagnostic_rows: Count = 1_000


class ImaginationConfig(Section):
    every: Count = 250
    rows: Rows = 400
    min_weight: Annotated[Real, Field(ge=0, lt=1)] = 0.01


class ViolationCostConfig(Section):
    final: NonNegative = 10.0
    start: Annotated[Real, Field(ge=0, lt=1)] = 0.5

    def at(self, progress: float) -> float:
        """λ once the share `progress` of the online steps is done."""
        return self.final * min(max((progress - self.start) / (1 - self.start), 0.0), 1.0)


class ActorRouteConfig(Section):
    min_ratio: NonNegative = 1.5
    max_ratio: Positive | None = None
    imagined_share: Fraction = 0.5

    def mixes(self, ratio: float) -> bool:
        return ratio >= self.min_ratio and (self.max_ratio is None or ratio < self.max_ratio)


class ClassifierConfig(Section):
    hidden: Layers = (32,)
    noise: NonNegative = 1.0
    learning_rate: Positive = 3e-4
    warm_up: Natural = 4_000


class ProtocolConfig(Section):
    """How target steps are spent and measured, whatever the agent."""

    initial_steps: Natural = 10_000
    learning_starts: Natural = 2_000
    violation_key: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    log_every: Count = 1_000
    validation: ValidationConfig | None = ValidationConfig()


class BackboneConfig(ProtocolConfig):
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


class SACConfig(BackboneConfig):
    env_is_simulator: bool = False


class DARCConfig(BackboneConfig):
    sim_steps: Natural | None = None
    classifier: ClassifierConfig = ClassifierConfig()


class DirectModelConfig(Section):
    termination: Literal["learned", "rule"] = "learned"
    split: SplitConfig = SplitConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    termination_head: TerminationHeadConfig = TerminationHeadConfig()
    refit: RefitConfig = RefitConfig()


class RoutedModelConfig(DirectModelConfig):
    route: str = "auto"
    residual: ResidualConfig = ResidualConfig()


class MBPOConfig(DirectModelConfig, BackboneConfig):
    imagination: ImaginationConfig = ImaginationConfig()


class MCWMConfig(RoutedModelConfig, MBPOConfig):
    sim_steps: Count = 50_000
    predicates: bool = True
    confidence: ConfidenceConfig | None = ConfidenceConfig()
    violation_cost: ViolationCostConfig | None = ViolationCostConfig()
    actor_route: ActorRouteConfig | None = ActorRouteConfig()
    restoration: RestorationConfig | None = RestorationConfig()


# The settings of our agents that format 1 lacks, with the values that keep its behaviour.
AS_IN_FORMAT_1 = {"scaling": False}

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
        ent_coef = BackboneConfig.model_fields["ent_coef"].default
    text = str(ent_coef)
    return float(text.removeprefix("auto_")), text.startswith("auto_")
