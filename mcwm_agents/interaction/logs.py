"""Writing figures to SB3's logger."""

import math
from collections.abc import Mapping

import torch
from stable_baselines3.common.logger import Logger
from torch import Tensor

from mcwm_agents.errors import TrainingError


def log_measured(logger: Logger, group: str, values: Mapping[str, float | None]) -> None:
    for name, value in values.items():
        if value is not None:
            logger.record(f"{group}/{name}", value)


def log_finite(logger: Logger, name: str, value: float, step: int) -> None:
    if not math.isfinite(value):
        raise TrainingError(f"training diverged at step {step:,}: {name} is {value}")
    logger.record_mean(name, value)


class Metrics:
    """Holds the metrics of a round of updates as tensors, so that the device is read once for them all."""

    def __init__(self) -> None:
        self._pending: list[tuple[str, Tensor]] = []

    def add(self, name: str, value: Tensor) -> None:
        self._pending.append((name, value))

    def log(self, logger: Logger, step: int) -> None:
        """Called before the next action, so that a policy which has diverged never takes a real step."""
        pending, self._pending = self._pending, []
        values = torch.stack([value for _, value in pending]).tolist() if pending else []
        for (name, _), value in zip(pending, values, strict=True):
            log_finite(logger, name, value, step)
