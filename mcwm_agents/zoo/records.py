"""The run folder and its summary."""

import hashlib
import itertools
import json
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from mcwm_agents.errors import InputError
from mcwm_agents.files import write_atomically
from mcwm_agents.zoo.configs import RunConfig

FORMAT_VERSION = 1
CONFIG = "config.yml"
MODEL = "model.zip"
UNFINISHED_MODEL = "unfinished.zip"
METRICS = "metrics.csv"
EQUATIONS = "equations.txt"
SUMMARY = "summary.json"

LIBRARIES = ("gymnasium", "mujoco", "numpy", "pysindy", "scipy", "stable-baselines3", "torch")
# The code that decides a result, given its config. The rest of the zoo only reads flags and reports.
TRAINING_CODE = (
    "mcwm_envs/*.py",
    "mcwm_agents/*.py",
    "mcwm_agents/models/*.py",
    "mcwm_agents/zoo/agents.py",
    "mcwm_agents/zoo/run.py",
)


def fingerprint(root: Path) -> str:
    digest = hashlib.sha256()
    for name in sorted(
        path.relative_to(root).as_posix() for pattern in TRAINING_CODE for path in root.glob(pattern)
    ):
        digest.update(f"{name}\0{(root / name).read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()[:16]


# Taken at import, because the files may be edited while a run goes on.
CODE_FINGERPRINT = fingerprint(Path(__file__).parents[2])


def claim_folder(config: RunConfig, run_dir: Path | None) -> Path:
    """An empty folder that no other run, even one started at the same moment, will also get."""
    if run_dir is not None:
        if not _claim(run_dir):
            raise InputError(f"{run_dir} already exists and is not an empty folder: choose another --run-dir")
        return run_dir
    parent = Path("runs", config.algo, re.sub(r"[^\w.-]", "_", config.env))
    names = (f"seed-{config.seed}" + (f"_{n}" if n > 1 else "") for n in itertools.count(1))
    return next(parent / name for name in names if _claim(parent / name))


def _claim(folder: Path) -> bool:
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir(exist_ok=True)
        if any(folder.iterdir()):
            return False
        (folder / CONFIG).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def write_summary(
    folder: Path, config: RunConfig, test: dict[str, Any], facts: dict[str, Any], device: str
) -> dict[str, Any]:
    """`facts` are the agent's diagnostics."""
    facts = dict(facts)
    provenance = {
        "code_fingerprint": CODE_FINGERPRINT,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "precision": facts.pop("precision"),
        "threads": config.num_threads,
        "device": device,
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
    }
    summary = {
        "format_version": FORMAT_VERSION,
        "algo": config.algo,
        "env": config.env,
        "seed": config.seed,
        "test": test,
        **facts,
        "peak_memory_mb": _peak_memory_mb(),
        "provenance": provenance,
    }
    write_atomically(folder / SUMMARY, json.dumps(summary, indent=2) + "\n")
    return summary


def _peak_memory_mb() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
