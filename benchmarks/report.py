"""`mcwm report` on 5,400 made-up records, as many seeds of a few tasks and as few seeds of many."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import made_up
from benchmarks.measure import print_table

SHAPES = ((18, 3, 100), (18, 30, 10))


def main() -> None:
    rows, generator = [], np.random.default_rng(0)
    for methods, tasks, seeds in SHAPES:
        arms = {f"method {k}": {"batch_size": 64 + k} for k in range(methods)}
        study = made_up.manifest(arms, [f"task {k}" for k in range(tasks)], range(seeds))
        with tempfile.TemporaryDirectory() as folder:
            made_up.write(
                Path(folder), study, lambda _: made_up.facts(*generator.gamma(4, (500, 1)).tolist())
            )
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "mcwm_agents.zoo", "report", folder], check=True)
            rows.append((f"{methods} × {tasks} × {seeds}", f"{time.perf_counter() - start:.0f}"))
    print_table(("methods × tasks × seeds", "seconds"), rows)
