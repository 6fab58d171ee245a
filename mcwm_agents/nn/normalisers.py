"""Modules that standardise the columns of a network's inputs or targets."""

import torch
from torch import Tensor, nn

# At or below this a column counts as constant, and is left unscaled.
CONSTANT_BELOW = 1e-6
MAX_DEVIATIONS = 10.0


class Standardiser(nn.Module):
    """Shifts and scales columns by statistics that change only when `fit` is called."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, rows: Tensor) -> None:
        self.mean.copy_(rows.mean(0))
        self.scale.copy_(column_scale(rows))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.scale

    def undo(self, rows: Tensor) -> Tensor:
        return rows * self.scale + self.mean


class RunningStandardiser(Standardiser):
    """Its statistics are those of all the rows that `add` has been shown."""

    sums: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("sums", torch.zeros(3, size, dtype=torch.float64))

    def add(self, rows: Tensor) -> None:
        self.sums += torch.stack([rows.double().pow(power).sum(0) for power in range(3)])
        mean, mean_square = self.sums[1:] / self.sums[0]
        deviation = (mean_square - mean.square()).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(deviation > CONSTANT_BELOW, deviation, 1.0))

    def forward(self, rows: Tensor) -> Tensor:
        # A column that hardly moved in the simulator may move a lot in the target.
        return super().forward(rows).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def column_scale(rows: Tensor) -> Tensor:
    """Each column's standard deviation, or 1 where the column is constant."""
    deviation = rows.double().std(0, correction=0).float()
    return torch.where(deviation > CONSTANT_BELOW, deviation, 1.0)
