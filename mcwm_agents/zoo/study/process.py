"""Runs cells on this machine, each in a process of its own, so that a crash takes no other with it."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import mcwm_agents

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
STOPPED = 143


class Executor(Protocol):
    workers: int
    # Whether a checkpoint may run the code in it.
    trusted: bool
    # Where cells share their simulator phases.
    phases: Path | None

    def run(self, config: str, folder: Path, log: Path, inputs: Sequence[Path] = ()) -> int:
        """Begin or resume the run that the YAML text `config` describes, and return its exit status.

        `inputs` are the user's files that it reads.
        """

    def stop(self) -> None:
        """End the runs in progress, and start no other."""


class Processes:
    trusted = False
    phases: Path | None = None

    def __init__(self, workers: int | None = None, working_folder: Path | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.workers = workers or cores or 1
        self._working_folder = working_folder
        self._running: set[subprocess.Popen] = set()
        self._guard = threading.Lock()
        self._stopped = False

    def run(self, config: str, folder: Path, log: Path, inputs: Sequence[Path] = ()) -> int:
        # The cell imports this very code, even from a checkout that is not installed.
        root = Path(mcwm_agents.__file__).parents[1]
        paths = [None if root.name.endswith("-packages") else str(root), os.environ.get("PYTHONPATH")]
        environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        with tempfile.TemporaryDirectory() as scratch, log.open("ab") as output:
            conf_file = Path(scratch, "cell.yml")
            conf_file.write_text(config, encoding="utf-8")
            command = [sys.executable, "-P", "-u", "-m", "mcwm_agents.zoo", "train", "--resume"]
            command += ["--conf-file", str(conf_file), f"--run-dir={folder}", *["--trusted"] * self.trusted]
            command += [f"--shared-phases={self.phases}"] if self.phases else []
            with self._guard:
                if self._stopped:
                    return STOPPED
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    cwd=self._working_folder,
                )
                self._running.add(process)
            try:
                return process.wait()
            finally:
                process.terminate()
                with self._guard:
                    self._running.discard(process)

    def stop(self) -> None:
        with self._guard:
            self._stopped = True
            for process in self._running:
                # Each writes a checkpoint before it goes.
                process.terminate()
