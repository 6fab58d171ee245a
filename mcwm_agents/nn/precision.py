"""The number types that a device must have, and the one that the large matrix products run in."""

from typing import Literal

import torch
from torch import Tensor

from mcwm_agents.errors import InputError, one_line

Precision = Literal["auto", "float32", "bfloat16"]


def require_supported(device: torch.device | str) -> None:
    try:
        supported = device == "auto" or torch.device(device).type in ("cpu", "cuda")
    except RuntimeError as error:
        raise InputError(f"cannot use device {device!r}: {one_line(error, 120)}") from error
    if not supported:
        raise InputError(
            f"cannot use device {str(device)!r}: only 'cpu' and 'cuda' are supported, as units and fits "
            "need float64"
        )


def resolve_precision(precision: Precision, device: torch.device) -> torch.dtype:
    """Choose the type from the CPU's instructions, and never from timings, so that a seed repeats."""
    if precision != "auto":
        return getattr(torch, precision)
    # On a GPU, networks this small wait on kernel launches and not on arithmetic.
    return torch.bfloat16 if device.type == "cpu" and not emulates(torch.bfloat16, device) else torch.float32


def emulates(dtype: torch.dtype, device: torch.device) -> bool:
    return dtype == torch.bfloat16 and device.type == "cpu" and not torch.cpu._is_avx512_bf16_supported()


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right + bias for each member, in the operands' type."""
    if emulates(left.dtype, left.device):
        # The instructions too sum in float32 and round once. Torch's own fallback is many times slower.
        return product(left.float(), right.float(), None if bias is None else bias.float()).bfloat16()
    return torch.bmm(left, right) if bias is None else torch.baddbmm(bias, left, right)
