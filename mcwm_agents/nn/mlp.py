"""An ensemble of MLPs as one batched module, with a hand-written backward pass for speed."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mcwm_agents.nn import kernel
from mcwm_agents.nn.precision import product

Activation = Literal["relu", "silu", "tanh", "elu"]
aten = torch.ops.aten
LAYER_NORM_EPSILON = 1e-5


class _Nonlinearity(NamedTuple):
    apply: Callable[[Tensor], Tensor]
    # Overwrites the gradient at the output with that at the input. It is given the input, or what an
    # in-place `apply` left there.
    chain: Callable[[Tensor, Tensor], Tensor]


NONLINEARITIES = {
    "relu": _Nonlinearity(
        torch.relu_, lambda g, y: aten.threshold_backward.grad_input(g, y, 0, grad_input=g)
    ),
    "silu": _Nonlinearity(functional.silu, lambda g, z: aten.silu_backward.grad_input(g, z, grad_input=g)),
    "tanh": _Nonlinearity(torch.tanh_, lambda g, y: aten.tanh_backward.grad_input(g, y, grad_input=g)),
    "elu": _Nonlinearity(
        functional.elu_, lambda g, y: aten.elu_backward.grad_input(g, 1, 1, 1, True, y, grad_input=g)
    ),
}


def _normalised(inner: _Nonlinearity) -> _Nonlinearity:
    """`inner` after layer normalisation, which has no gain or shift of its own."""

    def normalise(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return torch.native_layer_norm(z, z.shape[-1:], None, None, LAYER_NORM_EPSILON)

    def chain(gradient: Tensor, z: Tensor) -> Tensor:
        y, mean, inverse_sd = normalise(z)
        inner.apply(y)
        return aten.native_layer_norm_backward(
            inner.chain(gradient, y), z, z.shape[-1:], mean, inverse_sd, None, None, (True, False, False)
        )[0]

    return _Nonlinearity(lambda z: inner.apply(normalise(z)[0]), chain)


NORMALISED = {name: _normalised(nonlinearity) for name, nonlinearity in NONLINEARITIES.items()}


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
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.members = members
        self.dtype = dtype
        self.activation = activation
        self.layer_norm = layer_norm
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

    def tensors(self) -> list[Tensor]:
        """Each layer's weight and bias, in order."""
        return [tensor for layer in self.layers for tensor in layer]

    def forward(self, x: Tensor, exact: bool = False, frozen: bool = False) -> Tensor:
        """[rows, in] or [members, rows, in] to [members, rows, out].

        `exact` keeps to float32. With `frozen`, gradients reach `x` and none is computed for the weights.
        """
        parameters = [tensor.detach() for tensor in self.tensors()] if frozen else self.tensors()
        dtype = torch.float32 if exact else self.dtype
        passes = _TorchPasses((NORMALISED if self.layer_norm else NONLINEARITIES)[self.activation], dtype)
        plain = (dtype is torch.float32 or len(self.layers) < 3) and not self.layer_norm
        fastest = (kernel.passes_for(self.activation, x, parameters) if plain else None) or passes
        if torch.is_grad_enabled():
            return _Layers.apply(fastest, passes, x, *parameters)
        return fastest.forward(x, parameters)

    def traceable(self, x: Tensor) -> Tensor:
        """The first member's output, in plain operations that tracing and export can follow."""
        activate = (NORMALISED if self.layer_norm else NONLINEARITIES)[self.activation].apply
        *hidden, last = ((weight[0], bias[0]) for weight, bias in self.layers)
        for weight, bias in hidden:
            x = activate(x @ weight + bias)
        return x @ last[0] + last[1]


class _TorchPasses(NamedTuple):
    """The passes in torch's operations. They run anywhere, and are the reference for the C kernel's."""

    nonlinearity: _Nonlinearity
    dtype: torch.dtype

    def forward(self, x: Tensor, parameters: Sequence[Tensor], tape: list[Tensor] | None = None) -> Tensor:
        """`tape` gets each layer's input and weight, and a hidden layer's affine output."""
        x, last = x.expand(len(parameters[0]), *x.shape[-2:]), len(parameters) // 2 - 1
        for depth, (weight, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
            if self.dtype != torch.float32:
                kind = self.dtype if 0 < depth < last else torch.float32
                x, weight, bias = x.to(kind), weight.to(kind), bias.to(kind)
            # A product with one column is several times slower than its transpose.
            z = product(weight.mT, x.mT, bias).mT if weight.shape[-1] == 1 else product(x, weight, bias)
            if tape is not None:
                tape += (x, weight, z) if depth < last else (x, weight)
            if depth < last:
                x = self.nonlinearity.apply(z)
        return z

    def backward(
        self, gradient: Tensor, parameters: Sequence[Tensor], tape: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradients of the input and of each parameter, as far as they are `wanted`."""
        found: list[Tensor | None] = [None] * len(parameters)
        for depth in reversed(range(len(found) // 2)):
            x, weight = tape[3 * depth : 3 * depth + 2]
            one_column = weight.shape[-1] == 1
            if wanted[1 + 2 * depth]:
                found[2 * depth] = (
                    product(gradient.mT, x).mT if one_column else product(x.mT, gradient)
                ).float()
            if wanted[2 + 2 * depth]:
                found[2 * depth + 1] = gradient.sum(1, keepdim=True).float()
            if depth > 0:
                z = tape[3 * depth - 1]
                gradient = gradient * weight.mT if one_column else product(gradient, weight.mT)
                gradient = self.nonlinearity.chain(gradient.to(z.dtype), z)
        return [product(weight, gradient.mT).mT if wanted[0] else None, *found]


class _Layers(torch.autograd.Function):
    """All the layers as one node of the graph. Autograd sums the members' gradients for a shared input."""

    @staticmethod
    def forward(
        ctx: Any,
        passes: _TorchPasses | kernel.Passes,
        reference: _TorchPasses,
        x: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        tape: list[Tensor] = []
        output = passes.forward(x, parameters, tape)
        ctx.passes, ctx.reference, ctx.inputs = passes, reference, 1 + len(parameters)
        ctx.save_for_backward(x, *parameters, *tape)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        inputs, tape = saved[: ctx.inputs], saved[ctx.inputs :]
        if torch.is_grad_enabled():
            # A loss needs second derivatives, which autograd finds by going forward again.
            output = ctx.reference.forward(inputs[0], inputs[1:])
            wanted = [tensor for tensor in inputs if tensor.requires_grad]
            slopes = iter(torch.autograd.grad(output, wanted, gradient, create_graph=True))
            return None, None, *(next(slopes) if tensor.requires_grad else None for tensor in inputs)
        return None, None, *ctx.passes.backward(gradient, inputs[1:], tape, ctx.needs_input_grad[2:])
