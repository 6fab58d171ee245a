"""Runs cells on a Ray cluster. Files travel with the task and its result, so no disk need be shared."""

import importlib.util
import socket
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mcwm_agents.errors import InputError, one_line
from mcwm_agents.files import write_atomically
from mcwm_agents.zoo.run import folders, origin, records
from mcwm_agents.zoo.run.provenance import CODE_FINGERPRINT
from mcwm_agents.zoo.study.process import STOPPED, Processes
from mcwm_agents.zoo.yaml_io import load_yaml

Files = dict[str, bytes]
# How often a cell is begun again after its node is lost. A cell that fails by itself is not.
RETRIES = 5
# How long a stopped command waits for a cell's checkpoint to come back, in seconds.
GRACE = 120


class _StopSign:
    """A Ray actor that tells the nodes to stop. Cancelling a task would lose its checkpoint."""

    raised = False

    def show(self, raised: bool = False) -> bool:
        self.raised |= raised
        return self.raised


class Cluster:
    trusted = False
    # Not used, since nodes have no folder in common.
    phases: Path | None = None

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
        self._sign = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_StopSign).remote()
        self.workers = workers or max(int(ray.cluster_resources().get("CPU", 0)), 1)
        self._stopped = threading.Event()

    def run(self, config: str, folder: Path, log: Path, inputs: Sequence[Path] = ()) -> int:
        with folders.locked(folder):
            status = self._run(config, folder, log, inputs)
            if (folder / records.CONFIG).exists():
                # The node's own working folder is gone.
                origin.write(folder, inputs)
            return status

    def _run(self, config: str, folder: Path, log: Path, inputs: Sequence[Path]) -> int:
        sent = _read(Path(), _local_inputs(load_yaml(config, "the cell's config"), inputs))
        run = _read(folder, folder.iterdir())
        result, deadline = (
            self._task.remote(config, run, sent, CODE_FINGERPRINT, self._sign, self.trusted),
            None,
        )
        while not self._ray.wait([result], timeout=0.5)[0]:
            if self._stopped.is_set():
                self._sign.show.remote(True)
                deadline = deadline or time.monotonic() + GRACE
                if time.monotonic() > deadline:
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


def _on_a_node(
    config: str, run: Files, inputs: Files, fingerprint: str, sign: Any = None, trusted: bool = False
) -> tuple[int, bytes, Files]:
    if fingerprint != CODE_FINGERPRINT:
        return 1, b"error: the node has other code than this machine: install the same on both\n", {}
    with tempfile.TemporaryDirectory() as scratch:
        working, folder, log = (Path(scratch, name) for name in ("inputs", "run", "log"))
        working.mkdir()
        _write(working, inputs)
        _write(folder, run)
        processes, done = Processes(working_folder=working), threading.Event()
        processes.trusted = trusted
        if sign is not None:
            threading.Thread(target=_watch, args=(sign, processes, done), daemon=True).start()
        try:
            status = processes.run(config, folder, log)
        finally:
            done.set()
        return status, log.read_bytes(), _read(folder, folder.glob("*"))


def _watch(sign: Any, processes: Processes, done: threading.Event) -> None:
    while not done.wait(1):
        if sign.show.remote().future().result():
            processes.stop()
            return


def _local_inputs(config: Mapping[str, Any], inputs: Sequence[Path]) -> Iterable[Path]:
    """The cell's inputs under the working folder, with the whole of any package there that it uses."""
    here = Path.cwd()
    paths = [here / path for path in inputs if (here / path).is_relative_to(here)]
    for name in (config["algo"], config["env"], config["sim_env"] or ""):
        spec = importlib.util.find_spec(name.partition(":")[0].partition(".")[0]) if ":" in name else None
        if spec is not None and spec.submodule_search_locations:
            packages = [path for path in map(Path, spec.submodule_search_locations) if path.parent == here]
            paths += [path for package in packages for path in package.rglob("*") if path.suffix != ".pyc"]
    return [path.relative_to(here) for path in paths if ".." not in path.parts]


def _read(root: Path, paths: Iterable[Path]) -> Files:
    files = (path for path in paths if path.is_file() and path.name != folders.LOCK)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def _write(root: Path, files: Files) -> None:
    # The config marks a begun run and the summary a finished one, so they go first and last.
    for name in sorted(files, key=lambda name: (name == records.SUMMARY) - (name == records.CONFIG)):
        write_atomically(root / name, files[name])
