"""Timing and printing, for all the benchmarks."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch


def hardware(device: str) -> str:
    if device != "cpu":
        return f"{torch.cuda.get_device_name(device)}; torch {torch.__version__}"
    name = torch.cpu.get_capabilities().get("cpu_name", "unknown CPU")
    bfloat16 = "with" if torch.cpu._is_avx512_bf16_supported() else "without"
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"{name}, {instructions}, {bfloat16} bfloat16 instructions; torch {torch.__version__}; one thread"


def race(contenders: Mapping[str, Callable[[], object]], rounds: int, calls: int) -> dict[str, np.ndarray]:
    """Seconds a call, in each round. Contenders take turns, so that a noisy spell slows them all."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                call()
            seconds[name].append((time.perf_counter() - start) / calls)
    # The first round compiles and allocates.
    return {name: np.array(times[1:]) for name, times in seconds.items()}


def ratio(seconds: Mapping[str, np.ndarray], over: str, under: str) -> str:
    """The median over the rounds and its quartiles, or nothing if either did not race."""
    if over == under or not {over, under} <= seconds.keys():
        return ""
    low, median, high = np.quantile(seconds[over] / seconds[under], (0.25, 0.5, 0.75))
    return f"{median:.2f} ({low:.2f}–{high:.2f})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, ready for the docs."""
    cells = [header, *rows]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print(flush=True)
