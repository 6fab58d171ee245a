"""Checkpoints of a run: when they are written, what they hold, and going on from one."""

import io
import json
import signal
import threading
import time
import zipfile
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from mcwm_agents.errors import InputError, Stopped, check_format
from mcwm_agents.files import write_atomically
from mcwm_agents.zoo import signals
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.identity import FIRST_VERSIONS
from mcwm_agents.zoo.run.provenance import continued
from mcwm_agents.zoo.run.trainer import Trainer

FORMAT_VERSION = 1
# A checkpoint is a model's zip with this one more member.
RUN_STATE = "run_state.json"
PENDING_LOGS = ("name_to_value", "name_to_count", "name_to_excluded")


def read_state(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if RUN_STATE not in archive.namelist():
            raise InputError(f"{path} is a model, and not a run's checkpoint")
        state: dict[str, Any] = json.loads(archive.read(RUN_STATE))
    check_format(state.get("format_version"), FORMAT_VERSION, str(path))
    return state


def write(folder: Path, model: io.BytesIO, state: dict[str, Any]) -> None:
    """Add the run's state and its curves to a model's zip, and make that the folder's checkpoint."""
    metrics = folder / records.METRICS
    curves = metrics.read_text(encoding="utf-8") if metrics.exists() else ""
    with zipfile.ZipFile(model, "a") as archive:
        text = json.dumps({"format_version": FORMAT_VERSION, "metrics": curves, **state}, default=float)
        archive.writestr(RUN_STATE, text)
    write_atomically(folder / records.CHECKPOINT, model.getbuffer())


class Checkpoints(BaseCallback):
    """Saves between one step's updates and the next step, or between episodes if updates wait for those."""

    def __init__(
        self, trainer: Trainer, folder: Path, provenance: dict[str, Any], stop: threading.Event | None = None
    ) -> None:
        """A run that shares its process with others is given `stop`, in place of signals."""
        super().__init__()
        self.shares_process, self._stop = stop is not None, stop or threading.Event()
        self._cpu_time = time.thread_time if self.shares_process else time.process_time
        self.trainer, self.folder, self.path = trainer, folder, folder / records.CHECKPOINT
        self.provenance = provenance
        self.saved_step: int | None = None
        self._note_position()
        self._spent = {"total": 0.0, "cpu_total": 0.0}
        self._started = self._saved_at = time.perf_counter()
        self._cpu_started = self._cpu_time()
        self._pending_logs: dict[str, dict[str, Any]] = {}
        self._signal: int | None = None
        # While at most one step is unsaved, a signal need not wait, which in a fit would take minutes.
        self._up_to_date = True

    @property
    def totals(self) -> dict[str, float]:
        """Seconds spent on the work that was kept, over all the processes that took part."""
        return {
            "total": self._spent["total"] + time.perf_counter() - self._started,
            "cpu_total": self._spent["cpu_total"] + self._cpu_time() - self._cpu_started,
        }

    def _note_position(self) -> None:
        """Where the checkpoint stands, in words and on the logs' axis, whose simulator steps end at 0."""
        step = self.saved_step or 0
        self.position, self.last_logged_step = f"step {step:,}", self.trainer.logged_step
        if (pretraining := self.trainer.simulator_progress()) is not None:
            step, length = pretraining
            self.position, self.last_logged_step = f"simulator step {step:,}", step - length

    def _on_step(self) -> bool:
        if self.trainer.holds_steps_back:
            self._up_to_date = False
            # A robot should stop when it is told to, and not at its episode's end.
            if self._signal is not None:
                self.save()
        return True

    def _on_rollout_end(self) -> None:
        if self.trainer.holds_steps_back and (self._overdue or self.trainer.fits_next()):
            self.save()

    def restore_logs(self) -> None:
        """Give the logger back what it held, unwritten, at the checkpoint."""
        for name, values in self._pending_logs.items():
            getattr(self.trainer.model.logger, name).update(values)

    @property
    def _overdue(self) -> bool:
        return (
            self.saved_step is None
            or self._stop.is_set()
            or time.perf_counter() - self._saved_at >= self.trainer.config.checkpoint_seconds
        )

    def between_simulator_episodes(self) -> None:
        """Save if that is due. A signal need not wait here, as simulator steps can be repeated."""
        if self._overdue:
            self.save()

    def _on_rollout_start(self) -> None:
        self._up_to_date = False
        if (
            self._overdue
            or self.trainer.fits_next()
            or self._signal is not None
            or self.trainer.model.num_timesteps == 0
        ):
            self.save()

    def save(self) -> None:
        trainer, self._up_to_date = self.trainer, False
        with trainer.timer.timed("checkpoints"):
            trainer.save(file := io.BytesIO())
            state = {
                "episode": trainer.episode_state(),
                "logs": {name: getattr(trainer.model.logger, name) for name in PENDING_LOGS},
                "provenance": self.provenance,
                "spent": self.totals,
            }
            write(self.folder, file, state)
        self.saved_step, self._saved_at = trainer.model.num_timesteps, time.perf_counter()
        self._note_position()
        self._up_to_date = True
        if self._signal is not None or self._stop.is_set():
            raise Stopped(self._signal or signal.SIGTERM)

    def resume(self, trusted: bool) -> str | None:
        """Put the last checkpoint back, and return why the run will not be exact, if it will not."""
        trainer, state = self.trainer, {"metrics": ""}
        reason = None
        if self.path.exists():
            trainer.load(self.path, trusted)
            state = read_state(self.path)
            self.saved_step = trainer.model.num_timesteps
            self._note_position()
            reason = self._adopt(state)
        write_atomically(self.folder / records.METRICS, state["metrics"])
        return reason

    def _adopt(self, state: dict[str, Any]) -> str | None:
        self._spent, self._pending_logs = state["spent"], state["logs"]
        # A checkpoint that records no results version has version 1.
        first = {"results_version": FIRST_VERSIONS}
        self.provenance, changed = continued(first | state["provenance"], self.provenance)
        reason = f"{' and '.join(changed)} changed" if changed else None
        # At the first step there is no episode to lose, and after the last none is needed.
        in_target = self.saved_step and self.saved_step < self.trainer.config.n_timesteps
        in_episode = in_target or self.trainer.is_in_simulator_episode()
        if in_episode and not (state["episode"] and self.trainer.resume_episode(state["episode"])):
            reason = reason or "the episode in progress cannot be put back, so a new one starts"
        if reason is not None:
            self.provenance["inexact_resumes"].append(self.saved_step)
        return reason

    def catching_signals(self) -> AbstractContextManager[None]:
        """Turn Ctrl-C and SIGTERM into a checkpoint and then `Stopped`. A later Ctrl-C does not wait."""
        first_at = 0.0

        def handle(number: int, frame: FrameType | None) -> None:
            nonlocal first_at
            first_at = first_at or time.monotonic()
            # Launchers such as `timeout` send one signal twice.
            impatient = number == signal.SIGINT and time.monotonic() - first_at > 1
            self._signal = number
            if self._up_to_date or impatient:
                raise Stopped(number)

        return signals.handling(handle, signal.SIGINT, signal.SIGTERM)
