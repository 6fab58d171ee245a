"""CUDA graphs: a step's several hundred small kernels are recorded once, and then launched as one."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

Outputs = dict[str, Tensor] | None
# Calls that run as usual before a capture, so that optimisers and libraries have made their state.
WARM_UP_CALLS = 3


class Graph(Protocol):
    def capture(self, step: Callable[[], Outputs]) -> Outputs:
        """Record `step` without running it. Each replay fills the tensors that it returns."""

    def replay(self) -> None: ...


class CudaGraph:
    # Torch waits for the whole device before a capture, which would break another thread's.
    _one_at_a_time = threading.Lock()

    def __init__(self) -> None:
        self._graph = torch.cuda.CUDAGraph()

    def capture(self, step: Callable[[], Outputs]) -> Outputs:
        stream = torch.cuda.current_stream()
        with (
            self._one_at_a_time,
            torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
        ):
            return step()

    def replay(self) -> None:
        self._graph.replay()


# By the type of device.
GRAPHS: dict[str, Callable[[], Graph]] = {"cuda": CudaGraph}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.new_graph: Callable[[], Graph] | None = None
        # Kept, because torch hands out its few streams in turn and would soon repeat another thread's.
        self.streams: dict[torch.device, torch.cuda.Stream] = {}


_thread = _Thread()


def active() -> bool:
    return _thread.new_graph is not None


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    """Move this thread off the default CUDA stream, on which nothing can be captured or overlap."""
    if device.type != "cuda" or torch.cuda.current_stream(device) != torch.cuda.default_stream(device):
        yield
        return
    if device not in _thread.streams:
        _thread.streams[device] = torch.cuda.Stream(device)
    stream = _thread.streams[device]
    stream.wait_stream(torch.cuda.default_stream(device))
    try:
        # The backward pass stays in this thread, so that it shares no library handle with another's.
        with (
            torch.cuda.device(device),
            torch.cuda.stream(stream),
            torch.autograd.set_multithreading_enabled(False),
        ):
            yield
    finally:
        stream.synchronize()


@contextmanager
def capturing(device: torch.device, wanted: bool) -> Iterator[None]:
    """Within this block and thread, each `Step` is captured if that is `wanted` and the device can."""
    if not wanted or device.type not in GRAPHS:
        yield
        return
    before, _thread.new_graph = _thread.new_graph, GRAPHS[device.type]
    try:
        with own_stream(device):
            yield
    finally:
        _thread.new_graph = before


class Step:
    """A function of tensors, or dataclasses of tensors, that can be captured. Otherwise it is simply called.

    It has one graph for each combination of its tensors' shapes and its other arguments. A graph freezes
    every other Python value that the function reads. So the function must keep what changes in tensors that
    are updated in place, and must neither draw random numbers nor read a tensor back.
    """

    def __init__(self, function: Callable[..., Outputs]) -> None:
        self._function = function
        self._variants: dict[Hashable, _Variant] = {}

    def forget(self) -> None:
        """Call this when a frozen value has changed, or a tensor has been replaced."""
        self._variants.clear()

    def __call__(self, *arguments: Any) -> Any:
        if _thread.new_graph is None:
            return self._function(*arguments)
        key = tuple(tuple(t.shape for t in _tensors([value])) or value for value in arguments)
        if key not in self._variants:
            self._variants[key] = _Variant(self._function, arguments, _thread.new_graph())
        return self._variants[key](arguments)


class _Variant:
    """One graph, with the fixed tensors that it reads. The warm-up reads them too, and so rounds alike."""

    def __init__(self, function: Callable[..., Outputs], arguments: Sequence[Any], graph: Graph) -> None:
        fixed = [_copied(value) for value in arguments]
        self._run, self._inputs, self._graph = lambda: function(*fixed), _tensors(fixed), graph
        self._calls = 0
        self._outputs: Outputs = None

    def __call__(self, arguments: Sequence[Any]) -> Outputs:
        torch._foreach_copy_(self._inputs, _tensors(arguments))
        if self._calls < WARM_UP_CALLS:
            self._outputs = self._run()
        else:
            if self._calls == WARM_UP_CALLS:
                self._outputs = self._graph.capture(self._run)
            self._graph.replay()
        self._calls += 1
        return self._outputs and {name: tensor.clone() for name, tensor in self._outputs.items()}


def _tensors(arguments: Sequence[Any]) -> list[Tensor]:
    parts = (vars(value).values() if is_dataclass(value) else (value,) for value in arguments)
    return [tensor for part in parts for tensor in part if isinstance(tensor, Tensor)]


def _copied(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return type(value)(*map(_copied, vars(value).values()))
    return value.clone(memory_format=torch.contiguous_format) if isinstance(value, Tensor) else value
