"""Which target rows a world model trains on, stops early on, and is judged on."""

from dataclasses import dataclass
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.schema import Count, Integer, Section, Share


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


@dataclass(frozen=True)
class Split:
    """Consecutive rows that start at the domain's row `first_row`, and where each part lies among them."""

    rows: Transitions
    first_row: int
    train_index: Tensor
    holdout_index: Tensor
    calibration_index: Tensor

    @classmethod
    def by_masks(
        cls, rows: Transitions, first_row: int, held: Tensor, calibration: Tensor | None = None
    ) -> Self:
        calibration = torch.zeros_like(held) if calibration is None else calibration
        masks = ~(held | calibration), held, calibration
        return cls(rows, first_row, *(mask.nonzero().flatten() for mask in masks))

    @property
    def train(self) -> Transitions:
        return self.rows[self.train_index]

    @property
    def holdout(self) -> Transitions:
        return self.rows[self.holdout_index]

    @property
    def calibration(self) -> Transitions:
        return self.rows[self.calibration_index]

    def without(self, index: Tensor) -> Transitions:
        """All the other rows, in time order."""
        return self.rows[torch.ones(len(self.rows), dtype=torch.bool).index_fill(0, index, False)]


def every_nth(rows: Transitions, first_row: int, period: int, place: int = -1) -> Tensor:
    """A mask of one row in each `period`, by default the last."""
    return torch.arange(first_row, first_row + len(rows)) % period == place % period


class RandomSplitter:
    """The paper's split: random parts for the one routing, and then a fixed holdout for the refits."""

    state_keys = ("initial_holdout",)

    def __init__(self, config: SplitConfig, period: int, generator: torch.Generator) -> None:
        self.config, self.period, self.generator = config, period, generator
        self.initial_holdout = torch.zeros(0, dtype=torch.bool)

    def for_routing(self, rows: Transitions, first_row: int) -> Split:
        parts = torch.randperm(len(rows), generator=self.generator).split(list(self.config.sizes(len(rows))))
        self.initial_holdout = torch.zeros(len(rows), dtype=torch.bool).index_fill(0, parts[1], True)
        return Split(rows, first_row, *parts)

    def for_refit(self, rows: Transitions, first_row: int) -> Split:
        """A row stays on its side, since a model would score too well on a row that it once trained on."""
        periodic = every_nth(rows, first_row, self.period)
        initial = self.initial_holdout.cpu()[first_row : first_row + len(rows)]
        held = torch.cat([initial, periodic[len(initial) :]])
        # A tiny window of initial rows may lie all on one side.
        return Split.by_masks(rows, first_row, held if 0 < held.sum() < len(held) else periodic)


@dataclass(frozen=True)
class PeriodicSplitter:
    """A row's number fixes its part, so no candidate trains on a calibration row however often it routes."""

    state_keys = ()

    period: int

    def for_routing(self, rows: Transitions, first_row: int) -> Split:
        held = every_nth(rows, first_row, self.period, (self.period - 1) // 2)
        return Split.by_masks(rows, first_row, held, every_nth(rows, first_row, self.period))

    for_refit = for_routing
