"""What every network needs around it: standardised columns, an optimiser and a slow copy."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from mcwm_agents.perceptron import MLP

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


class Adam(torch.optim.Adam):
    """Torch's fused Adam, without the hooks and checks that cost more than a small network's step."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr=learning_rate, weight_decay=weight_decay, fused=True)

    def set_rate(self, learning_rate: float) -> None:
        """A loaded state brings the rate that it was saved with."""
        self.param_groups[0]["lr"] = learning_rate

    def descend(self, loss: Tensor) -> None:
        """One step on `loss`, for those of the parameters that it depends on."""
        (group,) = self.param_groups
        found = torch.autograd.grad(loss, group["params"], allow_unused=True)
        used = {p: g.contiguous() for p, g in zip(group["params"], found, strict=True) if g is not None}
        states = [self.state[parameter] or self._start(parameter) for parameter in used]
        with torch.no_grad():
            adam(
                list(used),
                list(used.values()),
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                **{
                    name: group[name]
                    for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize", "fused")
                },
            )

    def _start(self, parameter: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        self.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        return self.state[parameter]


@torch.no_grad()
def polyak(target: MLP, source: MLP, rate: float) -> None:
    torch._foreach_lerp_(target.tensors(), source.tensors(), rate)


def copy_weights(module: nn.Module) -> dict[str, Tensor]:
    """A state dict that later training leaves alone."""
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
