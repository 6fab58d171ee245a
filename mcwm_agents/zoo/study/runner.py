"""Works through a study's cells, and says how it is going."""

import itertools
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from zipfile import BadZipFile

from rich.progress import BarColumn, Progress, TextColumn

from mcwm_agents.errors import Busy, InputError, Stopped, one_line
from mcwm_agents.zoo import BUSY, signals
from mcwm_agents.zoo.run import console, folders, records
from mcwm_agents.zoo.run.checkpoints import read_state
from mcwm_agents.zoo.study.manifest import SUPERSEDED, Cell, Manifest
from mcwm_agents.zoo.study.process import Executor


def own_cells(manifest: Manifest, shard: tuple[int, int] = (0, 1)) -> list[Cell]:
    """Return this shard's cells. Shard n of n is shard 0, so a job array may count from 0 or 1."""
    index, count = shard
    return [cell for cell in manifest.cells() if not cell.group.borrowed][index % count :: count]


def state(cell: Cell, out: Path) -> str:
    folder = out / cell.folder
    if staleness(cell, out):
        return "stale"
    if (folder / records.SUMMARY).exists():
        return "finished"
    return "begun" if (folder / records.CONFIG).exists() else "new"


def staleness(cell: Cell, out: Path) -> str | None:
    """Why the work in the cell's folder cannot count for it, if it cannot."""
    summary, checkpoint = (out / cell.folder / name for name in (records.SUMMARY, records.CHECKPOINT))
    try:
        record = records.read_summary(summary) if summary.exists() else read_state(checkpoint)
    except (FileNotFoundError, BadZipFile, InputError):
        # There is no work yet, or a damaged file that the run or the report will name.
        return None
    return cell.group.outdates(record.get("provenance", {}))


def _set_aside(cell: Cell, out: Path) -> None:
    """Move a stale cell's folder away. It is not deleted, since real steps may have gone into it."""
    places = (out / SUPERSEDED / f"{cell.folder}.{number}" for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    place.parent.mkdir(parents=True, exist_ok=True)
    with folders.locked(out / cell.folder):
        console.say(f"{cell}: {staleness(cell, out)}, so it is moved to {place} and run again")
    (out / cell.folder).rename(place)


def list_cells(cells: Sequence[Cell], out: Path) -> None:
    states = [state(cell, out) for cell in cells]
    width = max((len(str(cell)) for cell in cells), default=0)
    for cell, found in zip(cells, states, strict=True):
        console.say(f"{found:<8}  {cell!s:<{width}}  {out / cell.folder}")
    console.say(
        f"{len(cells)} cells" + "".join(f", {count} {name}" for name, count in Counter(states).items())
    )


def run_cells(cells: Sequence[Cell], out: Path, executor: Executor) -> bool:
    """Returns whether none failed."""
    to_run = [cell for cell in cells if state(cell, out) != "finished"]
    console.say(f"{out}: {len(to_run)} to run of {len(cells)} cells, {executor.workers} at a time")
    clock, outcomes = _Clock(to_run, out), Counter[str]()
    bar = Progress(
        BarColumn(), TextColumn("{task.description}"), transient=True, disable=not console.is_interactive()
    )
    with ThreadPoolExecutor(executor.workers) as pool, _stopping(executor), bar:
        task = bar.add_task("", total=len(to_run))
        pending = {pool.submit(_run_cell, cell, out, executor): cell for cell in to_run}
        try:
            while pending:
                for future in wait(pending, timeout=2, return_when=FIRST_COMPLETED).done:
                    cell, (outcome, detail) = pending.pop(future), future.result()
                    outcomes[outcome] += 1
                    clock.close(cell, worked=outcome == "finished")
                    left = f" ({clock.time_left()})" if pending else ""
                    console.say(f"[{outcomes.total()}/{len(to_run)}] {cell}: {detail}{left}")
                running = [cell for future, cell in pending.items() if future.running()]
                completed = outcomes.total() + clock.look(running)
                text = f"{outcomes.total()}/{len(to_run)} cells, {clock.time_left()}"
                bar.update(task, completed=completed, description=text)
        finally:
            for future in pending:
                future.cancel()
    done = sum(state(cell, out) == "finished" for cell in cells)
    failed = f", {outcomes['failed']} failed" if outcomes["failed"] else ""
    elsewhere = len(cells) - done - outcomes["failed"]
    rest = f", {elsewhere} left to another command" if elsewhere > 0 else ""
    console.say(f"{done} of {len(cells)} cells are finished{failed}{rest}. Next: mcwm report {out}")
    return not outcomes["failed"]


def _run_cell(cell: Cell, out: Path, executor: Executor) -> tuple[str, str]:
    folder, name = out / cell.folder, folders.slug(cell.folder)
    log = out / "logs" / f"{name}.log"
    try:
        with folders.locked_file(out, name):
            if (found := state(cell, out)) == "finished":
                return "elsewhere", "finished by another command"
            if found == "stale":
                _set_aside(cell, out)
            log.parent.mkdir(exist_ok=True)
            start = log.stat().st_size if log.exists() else 0
            status = executor.run(cell.config.to_yaml(), folder, log, cell.group.paths)
    except Busy:
        status = BUSY
    except OSError as error:
        return "failed", f"FAILED: {error}"
    if status == BUSY:
        return "elsewhere", "another command is running it"
    if status == 0 and (reason := staleness(cell, out)):
        return "failed", f"FAILED: {reason}, which changed while the study ran"
    if status == 0 and state(cell, out) == "finished":
        return "finished", console.describe_means(records.read_summary(folder / records.SUMMARY)["test"])
    lines = log.read_bytes()[start:].decode(errors="replace").splitlines() if log.exists() else []
    cause = next((line for line in reversed(lines) if "error" in line.partition(":")[0].lower()), None)
    how = f"killed by signal {-status}" if status < 0 else one_line(cause or f"exit status {status}")
    return "failed", f"FAILED: {how.removeprefix('error: ')}. See {log}"


class _Clock:
    """Time left, from the share of the work that this command has done so far."""

    def __init__(self, cells: Sequence[Cell], out: Path) -> None:
        self._out, self._started = out, time.monotonic()
        self._shares = {cell.folder: 0.0 if staleness(cell, out) else self._share(cell) for cell in cells}
        self._worked = 0.0

    def _share(self, cell: Cell) -> float:
        """Return the finished share of the cell's steps that have updates. The others take little time."""
        config = cell.group.config
        settings = config["hyperparams"]
        pretrains = "sim_random_steps" in settings and not settings["pretrained"]
        # A simulator phase is logged at negative steps.
        first = (
            settings["sim_random_steps"] - settings["sim_steps"] if pretrains else settings["initial_steps"]
        )
        try:
            step = int(
                (self._out / cell.folder / records.METRICS).read_bytes().splitlines()[-1].split(b",")[0]
            )
        except (OSError, IndexError, ValueError):
            return 0.0
        return float(max(step - first, 0) / (config["n_timesteps"] - first))

    def look(self, running: Sequence[Cell]) -> float:
        for cell in running:
            share = self._share(cell)
            self._worked += share - self._shares[cell.folder]
            self._shares[cell.folder] = share
        return sum(self._shares[cell.folder] for cell in running)

    def close(self, cell: Cell, worked: bool) -> None:
        share = self._shares.pop(cell.folder)
        self._worked += 1 - share if worked else 0

    def time_left(self) -> str:
        if self._worked < 0.2:
            return "time left not known yet"
        left = sum(1 - share for share in self._shares.values())
        return (
            f"about {timedelta(seconds=round(left * (time.monotonic() - self._started) / self._worked))} left"
        )


@contextmanager
def _stopping(executor: Executor) -> Iterator[None]:
    """However the loop is left, SIGTERM included, the cells in progress are told to stop."""

    def handle(number: int, frame: object) -> None:
        raise Stopped(number)

    with signals.handling(handle, signal.SIGTERM):
        try:
            yield
        except KeyboardInterrupt as stop:
            stop.add_note("Run the same command to go on.")
            raise
        finally:
            executor.stop()
