"""What a run's result depends on besides its config."""

import hashlib
import inspect
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from mcwm_agents import archive
from mcwm_agents.zoo import ALGORITHMS
from mcwm_agents.zoo.algorithms import algorithm_class
from mcwm_agents.zoo.configs import RunConfig
from mcwm_agents.zoo.records import THEN

LIBRARIES = ("gymnasium", "mujoco", "numpy", "pysindy", "sb3-contrib", "scipy", "stable-baselines3", "torch")
# The code that decides a result, given its config. The rest of the zoo only reads flags and reports.
TRAINING_CODE = (
    "mcwm_envs/*.py",
    "mcwm_agents/*.py",
    "mcwm_agents/models/*.py",
    *(f"mcwm_agents/zoo/{name}.py" for name in ("checkpoints", "ours", "run", "stock*", "surroundings")),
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


def describe_run(config: RunConfig, precision: str, device: str) -> dict[str, Any]:
    files = {name: getattr(config, name) for name in ("sim_data", "target_data")}
    if pretrained := config.hyperparams.get("pretrained"):
        files["pretrained"] = str(archive.find(pretrained))
    if config.algo not in ALGORITHMS:
        files["algorithm"] = inspect.getfile(algorithm_class(config.algo))
    return {
        "code_fingerprint": CODE_FINGERPRINT,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "files": {name: _file_digest(Path(path)) for name, path in files.items() if path is not None},
        "precision": precision,
        "threads": config.num_threads,
        "device": device,
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "inexact_resumes": [],
    }


def continued(before: dict[str, Any], now: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The provenance of a resumed run, and the names of what changed. A changed value lists both."""
    both, changed = dict(now), []
    for name, value in now.items():
        earlier = before.get(name, value)
        if isinstance(value, dict):
            both[name], inner = continued(earlier, value)
            changed += inner
        elif isinstance(value, list) or str(earlier).split(THEN)[-1] == str(value):
            both[name] = earlier
        else:
            both[name] = f"{earlier}{THEN}{value}"
            changed.append(name)
    return both, changed


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def peak_memory_mb() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
