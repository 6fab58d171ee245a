"""Runs cells on a Ray cluster. Files travel with the task and its result, so no disk need be shared."""

import importlib.util
import socket
import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mcwm_agents.errors import InputError, one_line
from mcwm_agents.files import write_atomically
from mcwm_agents.zoo import folders, records
from mcwm_agents.zoo.configs import DATA_KEYS
from mcwm_agents.zoo.notation import load_yaml
from mcwm_agents.zoo.provenance import CODE_FINGERPRINT
from mcwm_agents.zoo.study.process import STOPPED, Processes

Files = dict[str, bytes]
# How often a cell is begun again after its node is lost. A cell that fails by itself is not.
RETRIES = 5


class Cluster:
    def __init__(self, address: str, workers: int | None = None) -> None:
        try:
            import ray
        except ImportError:
            raise InputError(
                '--ray needs Ray, which the extra "ray" installs: pip install ".[ray]"'
            ) from None
        host, _, port = address.removeprefix("ray://").rpartition(":")
        try:
            if port.isdecimal():
                # Ray itself would go on trying for minutes.
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            ray.init(address, logging_level="ERROR", log_to_driver=False)
        except (OSError, OverflowError, ValueError, RuntimeError, ImportError) as error:
            raise InputError(f"cannot reach Ray at {address}: {one_line(error)}") from error
        self._ray = ray
        self._task = ray.remote(num_cpus=1, max_retries=RETRIES)(_on_a_node)
        self.workers = workers or max(int(ray.cluster_resources().get("CPU", 0)), 1)
        self._stopped = threading.Event()

    def run(self, config: str, folder: Path, log: Path) -> int:
        with folders.locked(folder):
            return self._run(config, folder, log)

    def _run(self, config: str, folder: Path, log: Path) -> int:
        inputs = _read(Path(), _local_inputs(load_yaml(config, "the cell's config")))
        result = self._task.remote(config, _read(folder, folder.iterdir()), inputs, CODE_FINGERPRINT)
        while not self._ray.wait([result], timeout=0.5)[0]:
            if self._stopped.is_set():
                self._ray.cancel(result)
                return STOPPED
        try:
            status, output, files = self._ray.get(result)
        except self._ray.exceptions.RayError as error:
            status, output, files = (
                1,
                f"error: {one_line(str(error).strip().splitlines()[-1])}\n".encode(),
                {},
            )
        with log.open("ab") as file:
            file.write(output)
        _write(folder, files)
        if records.SUMMARY in files:
            folders.tidy(folder)
        return status

    def stop(self) -> None:
        self._stopped.set()


def _on_a_node(config: str, run: Files, inputs: Files, fingerprint: str) -> tuple[int, bytes, Files]:
    if fingerprint != CODE_FINGERPRINT:
        return 1, b"error: the node has other training code than this machine: install the same on both\n", {}
    with tempfile.TemporaryDirectory() as scratch:
        working, folder, log = (Path(scratch, name) for name in ("inputs", "run", "log"))
        working.mkdir()
        _write(working, inputs)
        _write(folder, run)
        status = Processes(working_folder=working).run(config, folder, log)
        return status, log.read_bytes(), _read(folder, folder.glob("*"))


def _local_inputs(config: Mapping[str, Any]) -> Iterable[Path]:
    """The cell's data files and modules that lie under the working folder."""
    here = Path.cwd()
    paths = [here / config[key] for key in DATA_KEYS if config[key] and not Path(config[key]).is_absolute()]
    for name in (config["algo"], config["env"], config["sim_env"] or ""):
        spec = importlib.util.find_spec(name.partition(":")[0].partition(".")[0]) if ":" in name else None
        if spec is not None and spec.submodule_search_locations:
            packages = [path for path in map(Path, spec.submodule_search_locations) if path.parent == here]
            paths += [path for package in packages for path in package.rglob("*") if path.suffix != ".pyc"]
        elif spec is not None and spec.origin and Path(spec.origin).parent == here:
            paths.append(Path(spec.origin))
    return [path.relative_to(here) for path in paths if ".." not in path.parts]


def _read(root: Path, paths: Iterable[Path]) -> Files:
    files = (path for path in paths if path.is_file() and path.name != folders.LOCK)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def _write(root: Path, files: Files) -> None:
    # The config marks a begun run and the summary a finished one, so they go first and last.
    for name in sorted(files, key=lambda name: (name == records.SUMMARY) - (name == records.CONFIG)):
        write_atomically(root / name, files[name])
