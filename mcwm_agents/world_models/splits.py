"""Calibration-risk routing, as pure functions over any number of candidates."""

import math
from collections.abc import Mapping
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.errors import InputError, TrainingError
from mcwm_agents.nn.normalisers import column_scale
from mcwm_agents.schema import Count, Integer, Section, Share
from mcwm_agents.world_models.base import Predictor, mean_outcome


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


def split_rows(rows: int, config: SplitConfig, generator: torch.Generator) -> tuple[Tensor, ...]:
    """Row numbers for fit, selection and calibration."""
    return torch.randperm(rows, generator=generator).split(list(config.sizes(rows)))


def risk_scale(fit_rows: Transitions) -> Tensor:
    """ς: the spread of each coordinate of z = [s'; r]."""
    return column_scale(joint(fit_rows.next_obs, fit_rows.reward))


def risk(model: Predictor, rows: Transitions, scale: Tensor) -> float:
    """The mean over rows and coordinates of ((ẑ − z)/ς)²."""
    error = mean_outcome(model, rows) - joint(rows.next_obs, rows.reward)
    return (error.double() / scale).square().mean().item()


def lowest_risk(risks: Mapping[str, float]) -> str:
    """The candidate of least risk. A tie goes to the one listed first."""
    finite = [name for name, value in risks.items() if math.isfinite(value)]
    if not finite:
        raise TrainingError(f"no world model has a finite calibration risk: {dict(risks)}")
    return min(finite, key=risks.__getitem__)
