"""The device and the threads that a run uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the thread limit reaches it)
import torch
from threadpoolctl import threadpool_limits

from mcwm_agents.errors import InputError, one_line
from mcwm_agents.nn import graphs


def check_device(name: str, cuda_graphs: bool = False) -> None:
    """Refuse a device that does not work. SB3 would silently use the CPU instead."""
    if name != "auto":
        try:
            torch.zeros(1, device=name).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(f"cannot use device {name!r}: {one_line(error, 120)}") from error
    if cuda_graphs and name.partition(":")[0] not in graphs.GRAPHS:
        raise InputError(f"--cuda-graphs needs --device cuda, and the device is {name!r}")


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)
