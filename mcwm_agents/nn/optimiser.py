"""Adam, and the two ways in which weights are copied."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from mcwm_agents.nn.mlp import MLP


class Adam(torch.optim.Adam):
    """Torch's fused Adam, without the hooks and checks that cost more than a small network's step."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, lr=learning_rate, weight_decay=weight_decay, fused=True)

    def set_rate(self, learning_rate: float) -> None:
        """Set the learning rate, which loading a saved state would otherwise leave at its old value."""
        self.param_groups[0]["lr"] = learning_rate

    def minimise(self, loss: Tensor) -> None:
        """Take one step on `loss`, for those of the parameters that it depends on."""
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
    """Return a copy of the state dict, which later training does not change."""
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
