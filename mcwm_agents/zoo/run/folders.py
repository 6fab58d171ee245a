"""Finding a run's folder, and holding it against other processes."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mcwm_agents.errors import Busy, InputError
from mcwm_agents.files import PARTIAL_FILES
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.config import RunConfig

LOCK = ".lock"


def slug(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


def default_folders(config: RunConfig, root: Path) -> Iterator[Path]:
    parent = Path(root, "runs", slug(config.algo), slug(config.env))
    return (parent / (f"seed-{config.seed}" + (f"_{n}" if n > 1 else "")) for n in itertools.count(1))


def is_unused(folder: Path) -> bool:
    """Whether the folder holds no run. A lock or a half-written file does not count as one."""
    if not folder.is_dir():
        return not folder.exists()
    return all(path.name == LOCK or path.match(PARTIAL_FILES) for path in folder.iterdir())


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Lock the folder against other processes. The system frees the lock if this one dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with _held(folder / LOCK):
        for leftover in folder.glob(PARTIAL_FILES):
            leftover.unlink()
        yield folder


@contextmanager
def locked_file(out: Path, name: str, wait: bool = False) -> Iterator[None]:
    """A lock that the commands working on one study folder share."""
    (out / ".locks").mkdir(parents=True, exist_ok=True)
    with _held(out / ".locks" / name, wait):
        yield


@contextmanager
def _held(path: Path, wait: bool = False) -> Iterator[None]:
    lock = FileLock(path, timeout=-1 if wait else 0)
    try:
        lock.acquire()
    except Timeout:
        raise Busy(f"{path.parent} is in use by a run that is still going") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claimed(config: RunConfig, run_dir: Path | None, root: Path) -> Iterator[Path]:
    """An unused folder that no other run, even one started at the same moment, will also get."""
    for folder in default_folders(config, root) if run_dir is None else [run_dir]:
        if is_unused(folder):
            with suppress(Busy), locked(folder):
                if is_unused(folder):
                    yield folder
                    return
    raise InputError(f"{run_dir} already exists and is not empty: choose another --run-dir, or pass --resume")


def tidy(folder: Path) -> None:
    """Remove the checkpoint and the lock of a finished run."""
    for name in (records.CHECKPOINT, records.UNFINISHED_MODEL, LOCK):
        # Windows cannot remove a lock that is held.
        with suppress(PermissionError):
            (folder / name).unlink(missing_ok=True)
