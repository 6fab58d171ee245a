"""The time and the memory that it takes to load a million logged steps of HalfCheetah's size, on Linux."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import torch

from benchmarks.measure import print_table
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.logs.sources import load_transitions


def _write(folder: Path, rows: int) -> list[Path]:
    draw = np.random.default_rng(0)
    arrays = {
        "observations": draw.normal(size=(rows, 17)).astype(np.float32),
        "actions": draw.uniform(-1, 1, (rows, 6)).astype(np.float32),
        "rewards": draw.normal(size=rows).astype(np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(1, rows + 1) % 1_000 == 0,
    }
    np.savez(folder / "log.npz", allow_pickle=False, **arrays)
    with h5py.File(folder / "log.hdf5", "w") as file:
        file.update(arrays)
    names = [*(f"obs_{i}" for i in range(17)), *(f"action_{i}" for i in range(6)), *list(arrays)[2:]]
    table = np.column_stack(list(arrays.values()))
    np.savetxt(folder / "log.csv", table, "%.7g", ",", header=",".join(names), comments="")
    return sorted(folder.iterdir())


def _megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1e3


def _load(path: Path) -> tuple[str, str]:
    """Seconds, and the megabytes that it added to the process at its peak."""
    before, start = _megabytes("VmRSS:"), time.perf_counter()
    load_transitions(path, "target_data", "cpu", torch.float32, Expected())
    return f"{time.perf_counter() - start:.1f}", f"{_megabytes('VmHWM:') - before:.0f}"


def main() -> None:
    table = []
    for rows in (250_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for path in _write(Path(folder), rows):
                with multiprocessing.get_context("spawn").Pool(1) as fresh:
                    measured = fresh.apply(_load, [path])
                table.append((f"{rows:,}", path.suffix, f"{path.stat().st_size / 1e6:.0f}", *measured))
    print_table(("rows", "file", "MB", "seconds", "peak MB"), table)
