"""Optimisers, and the two ways in which weights are copied."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from mcwm_agents.errors import InputError, one_line, unknown
from mcwm_agents.nn.mlp import MLP


class Adam(torch.optim.Adam):
    """Torch's fused Adam, without the hooks and checks that cost more than a small network's step."""

    _uploaded = 0.0

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr=learning_rate, weight_decay=weight_decay, fused=True)

    # These two are made when first used, since torch's copy of an optimiser drops its attributes.

    @cached_property
    def _rate(self) -> Tensor:
        """The step reads its rate from a tensor, because a graph would freeze a number."""
        return self._one * self._uploaded

    @cached_property
    def _one(self) -> Tensor:
        return self.param_groups[0]["params"][0].new_ones(())

    def set_rate(self, learning_rate: float) -> None:
        """Set the learning rate, which loading a saved state would otherwise leave at its old value."""
        self.param_groups[0]["lr"] = learning_rate

    def upload_rate(self) -> None:
        """`minimise` does this itself, except when it is replayed from a graph."""
        if (rate := self.param_groups[0]["lr"]) != self._uploaded:
            self._rate.fill_(rate)
            self._uploaded = rate

    def minimise(self, loss: Tensor) -> None:
        """Take one step on `loss`, for those of the parameters that it depends on."""
        (group,) = self.param_groups
        self.upload_rate()
        found = torch.autograd.grad(loss, group["params"], allow_unused=True)
        used = [(p, g) for p, g in zip(group["params"], found, strict=True) if g is not None]
        states = [self.state[parameter] or self._start(parameter) for parameter, _ in used]
        steps = [state["step"] for state in states]
        with torch.no_grad():
            torch._foreach_add_(steps, [self._one] * len(steps))
            torch._fused_adam_(
                [parameter for parameter, _ in used],
                [gradient.contiguous() for _, gradient in used],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=self._rate,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )

    def _start(self, parameter: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        self.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        return self.state[parameter]


class AnyOptimiser:
    """Gives any of torch's optimisers the interface of `Adam`. Its steps cannot be captured in a graph."""

    def __init__(self, inner: torch.optim.Optimizer) -> None:
        self._inner = inner

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self._inner.param_groups

    def state_dict(self) -> dict[str, Any]:
        return self._inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._inner.load_state_dict(state)

    def upload_rate(self) -> None:
        """The step reads the rate itself."""

    def minimise(self, loss: Tensor) -> None:
        self._inner.zero_grad()
        loss.backward(inputs=self.param_groups[0]["params"])
        self._inner.step()


def optimiser_name(cls: type) -> str:
    return (
        cls.__name__
        if getattr(torch.optim, cls.__name__, None) is cls
        else f"{cls.__module__}.{cls.__name__}"
    )


def optimiser_class(name: str) -> type[torch.optim.Optimizer]:
    """Looks among the classes that are defined already, since a name from a file must import nothing."""
    own = {
        key: cls for key, cls in vars(torch.optim).items() if cls in torch.optim.Optimizer.__subclasses__()
    }
    found = {optimiser_name(cls): cls for cls in _descendants(torch.optim.Optimizer)}
    by_last_part = {cls.__name__: cls for cls in found.values()} | own
    if cls := found.get(name) or by_last_part.get(name):
        return cls
    raise InputError(f"{unknown('optimizer_class', name, found, sorted(own))}, or import your own first")


def _descendants(cls: Any) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield from (child, *_descendants(child))


def make_optimiser(
    parameters: Iterable[Tensor], learning_rate: float, name: str, kwargs: Mapping[str, Any] | None
) -> Adam | AnyOptimiser:
    if name == "Adam" and not kwargs:
        return Adam(parameters, learning_rate)
    cls: Any = optimiser_class(name)
    try:
        return AnyOptimiser(cls(parameters, lr=learning_rate, **kwargs or {}))
    except (TypeError, ValueError) as error:
        raise InputError(f"optimizer_kwargs: {name} refuses them: {one_line(error)}") from error


@torch.no_grad()
def polyak(target: MLP, source: MLP, rate: float) -> None:
    torch._foreach_lerp_(target.tensors(), source.tensors(), rate)


def copy_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the state dict, which later training does not change."""
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
