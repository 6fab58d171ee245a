"""An optional C kernel for the float32 MLP on x86 CPUs. It is compiled at installation if it can be."""

import ctypes
import os
import threading
import warnings
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_void_p
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

# As in mlp.c.
VERSION = 1
ACTIVATIONS = ("relu", "silu")


def _load() -> ctypes.CDLL | None:
    spec = find_spec(f"{__name__}._mlp")
    usable = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if spec is None or not usable or os.environ.get("MCWM_KERNEL") == "0":
        return None
    try:
        library = ctypes.CDLL(spec.origin)
        if c_int64.in_dll(library, "version").value != VERSION:
            raise OSError("it was built from another version of the source")
    except OSError as error:
        warnings.warn(f"the CPU kernel is not used until mcwm is installed again: {error}", stacklevel=2)
        return None
    inputs = c_void_p, c_int64, c_void_p, c_int64, c_void_p
    library.forward.argtypes = (*inputs, c_void_p, c_void_p, c_void_p, c_int)
    library.backward.argtypes = (*inputs, c_void_p, c_void_p, c_void_p, c_void_p, c_void_p, c_int)
    library.forward.restype = library.backward.restype = None
    library.tape_per_row.restype = library.scratch_floats.restype = c_int64
    return library


library = _load()


class _Scratch(threading.local):
    """Working space, kept from call to call so that it stays in the cache."""

    space = torch.empty(0, dtype=torch.float32, device="cpu")

    def at_least(self, floats: int) -> int:
        if self.space.numel() < floats:
            self.space = self.space.new_empty(floats)
        return self.space.data_ptr()


_scratch = _Scratch()


def _addresses(tensors: Sequence[Tensor]) -> ctypes.Array:
    return (c_void_p * len(tensors))(*[tensor.data_ptr() for tensor in tensors])


class Passes:
    """The passes of one shape of network. `x` is [rows, in] or [members, rows, in]."""

    def __init__(self, library: ctypes.CDLL, activation: str, shapes: Sequence[torch.Size]) -> None:
        self._library, (self._members, self._inputs, _), self._outputs = library, shapes[0], shapes[-1][-1]
        sizes = [self._inputs, *(shape[-1] for shape in shapes[::2])]
        fields = ACTIVATIONS.index(activation), self._members, len(sizes) - 1, *sizes
        self._network = (c_int64 * len(fields))(*fields)
        self._tape_per_row = self._members * library.tape_per_row(self._network)
        self._scratch_floats = library.scratch_floats(self._network)

    def takes(self, x: Tensor) -> bool:
        shape = x.shape
        fits = len(shape) == 2 or (len(shape) == 3 and shape[0] == self._members)
        return fits and shape[-1] == self._inputs and shape[-2] > 0

    def _given(self, x: Tensor, parameters: Sequence[Tensor]) -> tuple:
        rows = x.shape[-2]
        stride = rows * self._inputs if x.dim() == 3 else 0
        return self._network, rows, x.data_ptr(), stride, _addresses(parameters)

    def forward(self, x: Tensor, parameters: Sequence[Tensor], tape: list[Tensor] | None = None) -> Tensor:
        """`tape` gets what `backward` needs."""
        x, rows = x.contiguous(), x.shape[-2]
        output = x.new_empty((self._members, rows, self._outputs))
        if tape is not None:
            tape += x, x.new_empty(rows * self._tape_per_row)
        self._library.forward(
            *self._given(x, parameters),
            None if tape is None else tape[1].data_ptr(),
            output.data_ptr(),
            _scratch.at_least(self._scratch_floats),
            torch.get_num_threads(),
        )
        return output

    def backward(
        self, gradient: Tensor, parameters: Sequence[Tensor], tape: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradients of `x` and of each parameter, as far as they are `wanted`."""
        (x, kept), gradient = tape, gradient.contiguous()
        found = [torch.empty_like(parameter) for parameter in parameters] if any(wanted[1:]) else None
        found_x = x.new_empty((self._members, *x.shape[-2:])) if wanted[0] else None
        self._library.backward(
            *self._given(x, parameters),
            kept.data_ptr(),
            gradient.data_ptr(),
            found and _addresses(found),
            None if found_x is None else found_x.data_ptr(),
            _scratch.at_least(self._scratch_floats),
            torch.get_num_threads(),
        )
        return [found_x, *(found or (None for _ in parameters))]


@cache
def _passes(library: ctypes.CDLL, activation: str, shapes: tuple[torch.Size, ...]) -> Passes | None:
    """None unless the shapes are those of consecutive layers. The C code trusts them."""
    members, size, _ = shapes[0]
    for weight, bias in zip(shapes[::2], shapes[1::2], strict=True):
        if weight[:-1] != (members, size) or bias != (members, 1, weight[-1]) or not weight.numel():
            return None
        size = weight[-1]
    return Passes(library, activation, shapes)


def passes_for(activation: str, x: Tensor, parameters: Sequence[Tensor]) -> Passes | None:
    """The kernel's passes, or None where it does not apply."""
    if library is None or activation not in ACTIVATIONS:
        return None
    # Tracers and transforms must see every operation.
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return None
    if not (type(x) is Tensor and x.is_cpu and x.dtype is torch.float32):
        return None
    for tensor in parameters:
        if not (tensor.is_cpu and tensor.dtype is torch.float32 and tensor.is_contiguous()):
            return None
    passes = _passes(library, activation, tuple([tensor.shape for tensor in parameters]))
    return passes if passes is not None and passes.takes(x) else None
