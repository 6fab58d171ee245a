"""The building blocks of every network. Speed lives here, below the losses."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mcwm_agents.config import Activation, Precision

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "tanh": torch.tanh,
    "elu": functional.elu,
}
# At or below this a column counts as constant, and is left unscaled.
CONSTANT_BELOW = 1e-6


def resolve_precision(precision: Precision, device: torch.device) -> torch.dtype:
    """Decided by the hardware's instructions and never by timing, so that a seed repeats."""
    if precision != "auto":
        return getattr(torch, precision)
    # On a GPU, networks this small wait on kernel launches and not on arithmetic.
    return torch.bfloat16 if device.type == "cpu" and not emulates(torch.bfloat16, device) else torch.float32


def emulates(dtype: torch.dtype, device: torch.device) -> bool:
    return dtype == torch.bfloat16 and device.type == "cpu" and not torch.cpu._is_avx512_bf16_supported()


class MLP(nn.Module):
    """`members` independent perceptrons, stacked so that a layer is one batched product.

    Weights are float32, and hidden-to-hidden products run in `dtype`. The thin first and last layers stay
    float32: bfloat16 would round a Q-value of 300 to the nearest 2.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation,
        generator: torch.Generator,
        members: int = 1,
        dtype: torch.dtype = torch.float32,
        zero_output: bool = False,
    ) -> None:
        super().__init__()
        self.members = members
        self.dtype = dtype
        self.activation = ACTIVATIONS[activation]
        # A plain list, since walking a ParameterList costs more than a small layer.
        self.layers: list[tuple[nn.Parameter, nn.Parameter]] = []
        for depth, (fan_in, fan_out) in enumerate(pairwise(sizes)):
            bound = 0.0 if zero_output and depth == len(sizes) - 2 else fan_in**-0.5
            weight, bias = (
                nn.Parameter(torch.empty(members, rows, fan_out).uniform_(-bound, bound, generator=generator))
                for rows in (fan_in, 1)
            )
            self.register_parameter(f"weight{depth}", weight)
            self.register_parameter(f"bias{depth}", bias)
            self.layers.append((weight, bias))

    def forward(self, x: Tensor, exact: bool = False) -> Tensor:
        """[rows, in] or [members, rows, in] to [members, rows, out]. `exact` keeps to float32."""
        x = x.expand(self.members, *x.shape[-2:])
        last = len(self.layers) - 1
        for depth, (weight, bias) in enumerate(self.layers):
            dtype = torch.float32 if exact or depth in (0, last) else self.dtype
            x = _affine(x.to(dtype), weight.to(dtype), bias.to(dtype))
            if depth < last:
                x = self.activation(x)
        return x


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if weight.shape[-1] == 1:
        # A batched product with one column is several times slower, and its backward pass more so.
        return (x * weight.mT).sum(-1, keepdim=True) + bias
    return torch.baddbmm(bias, x, weight)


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


def column_scale(rows: Tensor) -> Tensor:
    """Each column's standard deviation, or 1 where the column is constant."""
    deviation = rows.double().std(0, correction=0).float()
    return torch.where(deviation > CONSTANT_BELOW, deviation, 1.0)


def adam(parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr=learning_rate, weight_decay=weight_decay, fused=True)


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step on `loss`. Gradients of other networks' weights are never computed."""
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()
    optimiser.zero_grad()


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, rate: float) -> None:
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, rate)


def copy_weights(module: nn.Module) -> dict[str, Tensor]:
    """A state dict that later training leaves alone."""
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
