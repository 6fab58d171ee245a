"""Every setting of the agents, with the method's value as its default. A section set to None is off."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from mcwm_agents.errors import InputError, unknown


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {value}")
    return value.item() if isinstance(value, np.generic) else value


Integer = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Count = Annotated[Integer, Field(ge=1)]
Natural = Annotated[Integer, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Rate = Annotated[Real, Field(gt=0, le=1)]
Share = Annotated[Real, Field(gt=0, lt=1)]
Layers = tuple[Count, ...]
Activation = Literal["relu", "silu", "tanh", "elu"]
Precision = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NetArch(Section):
    pi: Layers = (256, 256, 256, 256)
    qf: Layers = (256, 256, 256)


class PolicyConfig(Section):
    net_arch: NetArch = NetArch()
    n_critics: Annotated[Integer, Field(ge=2)] = 3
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
    episodes: Count
    first_seed: Natural

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)


class ValidationConfig(EpisodesConfig):
    episodes: Count = 5
    first_seed: Natural = 10_000
    checkpoints: Count = 8


class RestorationConfig(Section):
    min_gain: NonNegative = 0.05
    max_extra_violations: NonNegative = 1.0


class FitConfig(Section):
    """Supervised training with early stopping, at the first fit and at each refit."""

    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 1e-4
    batch_size: Count = 256
    epochs: Count = 100
    patience: Count = 20
    refit_epochs: Count = 20
    refit_patience: Count = 3


class EnsembleConfig(FitConfig):
    members: Annotated[Integer, Field(ge=2)] = 5
    hidden: Layers = (200, 200, 200)
    min_log_variance: Real = -10.0
    max_log_variance: Real = 0.5
    bound_penalty: NonNegative = 0.01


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
        return rows - selection - calibration, selection, calibration


class RefitConfig(Section):
    every: Count = 1_000
    max_rows: Count = 50_000
    holdout_every: Annotated[Integer, Field(ge=2)] = 10


class ConfidenceConfig(Section):
    hidden: Layers = (128, 128)
    learning_rate: Positive = 3e-4
    tau: Rate = 0.005
    gamma: Annotated[Real, Field(ge=0, lt=1)] = 0.5
    rows: Count = 4_096
    steps: Count = 200
    batch_size: Count = 256
    initial_error_scale: Positive = 1e-3
    error_scale_rate: Rate = 0.1
    min_error_scale: Positive = 1e-8
    diagnostic_rows: Count = 1_000


class ImaginationConfig(Section):
    every: Count = 250
    rows: Count = 400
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


class BackboneConfig(Section):
    learning_rate: Positive | Callable[[float], float] = 3e-4
    buffer_size: Count = 1_000_000
    learning_starts: Natural = 2_000
    batch_size: Annotated[Integer, Field(ge=2)] = 256
    tau: Rate = 0.005
    gamma: Fraction = 0.99
    train_freq: Count = 1
    gradient_steps: Integer = 1
    ent_coef: str | Positive = "auto_0.2"
    target_entropy: Real | Literal["auto"] = "auto"
    policy_kwargs: PolicyConfig = PolicyConfig()
    initial_steps: Natural = 10_000
    budget: Count | None = None
    precision: Precision = "auto"
    log_every: Count = 1_000
    learner: LearnerConfig = LearnerConfig()
    validation: ValidationConfig | None = ValidationConfig()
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


class MCWMConfig(BackboneConfig):
    sim_steps: Count = 50_000
    route: Literal["auto", "direct", "residual"] = "auto"
    termination: Literal["learned", "rule"] = "learned"
    predicates: bool = True
    split: SplitConfig = SplitConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    residual: ResidualConfig = ResidualConfig()
    termination_head: TerminationHeadConfig = TerminationHeadConfig()
    refit: RefitConfig = RefitConfig()
    confidence: ConfidenceConfig | None = ConfidenceConfig()
    imagination: ImaginationConfig = ImaginationConfig()
    violation_cost: ViolationCostConfig | None = ViolationCostConfig()
    actor_route: ActorRouteConfig | None = ActorRouteConfig()
    restoration: RestorationConfig | None = RestorationConfig()

    @model_validator(mode="after")
    def _enough_rows(self) -> Self:
        sizes = self.split.sizes(self.initial_steps)
        if min(sizes) < 1:
            raise ValueError(
                f"initial_steps={self.initial_steps} splits into {sizes} fit, selection and calibration "
                "rows, and each part needs at least one"
            )
        if self.buffer_size < self.initial_steps:
            raise ValueError(
                f"buffer_size ({self.buffer_size}) is below initial_steps ({self.initial_steps})"
            )
        for name, rows in (("sim_steps", self.sim_steps), ("refit.max_rows", self.refit.max_rows)):
            if rows < self.refit.holdout_every:
                raise ValueError(
                    f"{name} ({rows}) must be {self.refit.holdout_every} or more to hold a row out"
                )
        return self


# Options of SB3's SAC, each with the only value that works here.
_FIXED_OPTIONS: dict[str, Any] = {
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
    for name, only in _FIXED_OPTIONS.items():
        if settings.get(name, only) not in (only, {}):
            raise InputError(f"{name}={settings[name]!r} is not supported: leave it at {only!r}")
    return {name: value for name, value in settings.items() if name not in _FIXED_OPTIONS}


def entropy_setting(ent_coef: str | float) -> tuple[float, bool]:
    """α at the start, and whether it is learned. Plain 'auto' starts from the method's value."""
    if ent_coef == "auto":
        ent_coef = BackboneConfig.model_fields["ent_coef"].default
    text = str(ent_coef)
    return float(text.removeprefix("auto_")), text.startswith("auto_")


S = TypeVar("S", bound=Section)


def parse(section: type[S], values: Mapping[str, Any]) -> S:
    """Validate `values`, or raise a one-line error about the first bad one."""
    try:
        return section.model_validate(dict(values))
    except ValidationError as failure:
        error = failure.errors()[0]
    path: list[str] = []
    owner: type[Section] | None = section
    for key in map(str, error["loc"]):
        if owner is None:
            break
        if key not in owner.model_fields:
            prefix = "".join(f"{part}." for part in path)
            raise InputError(unknown("setting", prefix + key, (prefix + name for name in owner.model_fields)))
        path.append(key)
        annotation = owner.model_fields[key].annotation
        kinds = (annotation, *get_args(annotation))
        owner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        message = "a value is required"
    elif error["type"] == "model_type":
        message = f"expected a mapping of settings, got {error['input']!r}"
    else:
        message = f"{error['msg'][0].lower()}{error['msg'][1:]}, got {error['input']!r}"
    raise InputError(f"{'.'.join(path)}: {message}" if path else message)
