"""Calibration-risk routing, as pure functions over any number of candidates."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from mcwm_agents.config import SplitConfig
from mcwm_agents.errors import TrainingError
from mcwm_agents.models.base import Predictor, mean_outcome
from mcwm_agents.networks import column_scale
from mcwm_agents.transitions import Transitions, joint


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
