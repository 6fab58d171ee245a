"""Finding a run's folder, and holding it against other processes."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mcwm_agents.errors import Busy, InputError
from mcwm_agents.files import PARTIAL_FILES
from mcwm_agents.zoo.configs import RunConfig

LOCK = ".lock"


def slug(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


def default_folders(config: RunConfig) -> Iterator[Path]:
    parent = Path("runs", slug(config.algo), slug(config.env))
    return (parent / (f"seed-{config.seed}" + (f"_{n}" if n > 1 else "")) for n in itertools.count(1))


def is_unused(folder: Path) -> bool:
    """A process that was killed before it wrote a whole file leaves no run."""
    if not folder.is_dir():
        return not folder.exists()
    return all(path.name == LOCK or path.match(PARTIAL_FILES) for path in folder.iterdir())


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """The system lets the lock go when its process dies, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise Busy(f"{folder} is in use by a run that is still going") from None
    try:
        for leftover in folder.glob(PARTIAL_FILES):
            leftover.unlink()
        yield folder
    finally:
        lock.release()


@contextmanager
def claimed(config: RunConfig, run_dir: Path | None) -> Iterator[Path]:
    """An unused folder that no other run, even one started at the same moment, will also get."""
    for folder in default_folders(config) if run_dir is None else [run_dir]:
        if is_unused(folder):
            with suppress(Busy), locked(folder):
                if is_unused(folder):
                    yield folder
                    return
    raise InputError(f"{run_dir} already exists and is not empty: choose another --run-dir, or pass --resume")
