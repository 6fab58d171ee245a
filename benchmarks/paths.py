"""The ways in which our code can run on a device, and the arithmetic's limit there."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch

from mcwm_agents.nn import graphs, kernel
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.precision import Precision, emulates, product

Work = Callable[[], object]
LIMIT = "the limit"


def our_paths(make: Callable[[Precision], Work], device: torch.device) -> dict[str, Work]:
    """`make` builds the work anew for each path."""
    if device.type == "cuda":
        return {"ours, eager": make("float32"), "ours, graphs": partial(_captured, make("float32"), device)}
    paths: dict[str, Work] = {"ours, without the kernel": partial(_without_kernel, make("float32"))}
    if kernel.library is not None:
        paths["ours"] = make("float32")
    if not emulates(torch.bfloat16, device):
        paths["ours, bfloat16"] = make("bfloat16")
    return paths


def _captured(work: Work, device: torch.device) -> None:
    with graphs.capturing(device, True):
        work()


def _without_kernel(work: Work) -> None:
    with patch.object(kernel, "library", None):
        work()


def pass_flop(net: MLP, rows: int) -> int:
    """Of one pass's matrix products, at 2 FLOP a weight and row."""
    return 2 * rows * sum(weight.numel() for weight, _ in net.layers)


def hidden_product(net: MLP) -> tuple[Work, int]:
    """Torch's product of a hidden layer's size with its operands in cache, and the FLOP in it."""
    layer = net.layers[1][0].detach()
    return partial(product, layer, layer), 2 * layer.numel() * layer.shape[-1]
