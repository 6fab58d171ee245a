"""What a run's result depends on besides its config."""

import hashlib
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.data.logs.sources import files_of
from mcwm_agents.nn import kernel
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.saving import archive
from mcwm_agents.zoo import inputs
from mcwm_agents.zoo.run.config import DATA_KEYS
from mcwm_agents.zoo.run.identity import later_defaults
from mcwm_agents.zoo.run.records import THEN
from mcwm_agents.zoo.run.trainer import Trainer

LIBRARIES = ("gymnasium", "mujoco", "numpy", "pysindy", "sb3-contrib", "scipy", "stable-baselines3", "torch")
PACKAGES = ("mcwm_agents", "mcwm_envs")
SOURCES = ("*.py", "*.[ch]")


def fingerprint(root: Path) -> str:
    """Hash all the source. This is only recorded: results versions decide which runs are comparable."""
    digest = hashlib.sha256()
    paths = (path for package in PACKAGES for kind in SOURCES for path in (root / package).rglob(kind))
    for name in sorted(path.relative_to(root).as_posix() for path in paths):
        digest.update(f"{name}\0{(root / name).read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()[:16]


# Taken at import, because the files may be edited while a run goes on.
CODE_FINGERPRINT = fingerprint(Path(__file__).parents[3])


def results_versions(trainer: Trainer) -> dict[str, int]:
    """Return the versions of the agent and the envs. One that declares none has version 1."""
    config = trainer.config
    owners = {"agent": trainer.model, "task": trainer.envs.target.unwrapped}
    versions = {name: getattr(owner, "results_version", 1) for name, owner in owners.items()}
    if config.sim_env is not None and (simulator := trainer.envs.simulator) is not None:
        versions["simulator"] = getattr(simulator.unwrapped, "results_version", 1)
    return versions


def input_files(trainer: Trainer) -> dict[str, set[Path]]:
    """The user's files that the run depends on, by what they are for."""
    config = trainer.config
    files = {name: set(files_of(path)) for name in DATA_KEYS if (path := getattr(config, name))}
    if pretrained := config.hyperparams.get("pretrained"):
        files["pretrained"] = {archive.find(pretrained)}
    if config.algo not in ALGORITHMS:
        modules = [
            config.algo.partition(":")[0],
            *(owner.__module__ for owner in type(trainer.model).__mro__),
        ]
        files["algorithm"] = inputs.files_of(modules)
    existing = {role: inputs.existing(paths) for role, paths in (files | trainer.envs.files).items()}
    return {role: paths for role, paths in existing.items() if paths}


def input_paths(trainer: Trainer) -> list[Path]:
    return sorted(set().union(*input_files(trainer).values()))


def describe_run(trainer: Trainer) -> dict[str, Any]:
    return {
        "results_version": results_versions(trainer),
        "code_fingerprint": CODE_FINGERPRINT,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "files": {role: inputs.digest(paths) for role, paths in input_files(trainer).items()},
        "later_defaults": later_defaults(trainer.config, trainer.defaults),
        "precision": trainer.diagnostics()["precision"],
        "kernels": _kernels(trainer),
        "threads": trainer.config.num_threads,
        "device": str(trainer.model.device),
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "inexact_resumes": [],
    }


def _kernels(trainer: Trainer) -> str:
    """What may do the arithmetic besides torch's eager operations. Each rounds in its own way."""
    if not isinstance(model := trainer.model, EnsembleSAC):
        return "torch"
    if model.cuda_graphs:
        return "cuda graphs"
    return "native" if model.device.type == "cpu" and kernel.library is not None else "torch"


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


def peak_memory_mb() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
