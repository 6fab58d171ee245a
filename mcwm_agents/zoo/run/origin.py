"""Where a run was started, so that its relative paths and modules are found from any other folder."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from mcwm_agents.errors import InputError, check_format
from mcwm_agents.files import write_atomically

FORMAT_VERSION = 1
FILE = "origin.json"


def write(run_folder: Path, files: Iterable[Path]) -> None:
    """Record the working folder and the user's files, if the run reads any."""
    if relative := sorted({_relative(path, Path.cwd()) for path in files}):
        folders = [_relative(Path.cwd(), run_folder.resolve()), str(Path.cwd())]
        record = {"format_version": FORMAT_VERSION, "folders": folders, "files": relative}
        write_atomically(run_folder / FILE, json.dumps(record, indent=2) + "\n")


def _relative(path: Path, start: Path) -> str:
    same_drive = path.absolute().drive == start.drive
    return Path(os.path.relpath(path, start) if same_drive else path).as_posix()


def find(run_folder: Path | None, prefer_here: bool = False) -> Path | None:
    """The folder that holds most of the run's files, or None if that is the working folder.

    The run may have been moved with its project, or without it.
    """
    if run_folder is None or not (path := run_folder / FILE).is_file():
        return None
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format_version"], FORMAT_VERSION, str(path))
        folders, files = [(run_folder / folder).resolve() for folder in record["folders"]], record["files"]
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error
    here = Path.cwd()
    choices = filter(Path.is_dir, [here, *folders] if prefer_here else [*folders, here])
    best = max(choices, key=lambda folder: sum((folder / name).is_file() for name in files))
    return None if best == here else best


@contextmanager
def entered(folder: Path | None) -> Iterator[None]:
    if folder is None:
        yield
        return
    # In front, since the folder that the command was given in may hold another module of the same name.
    sys.path.insert(0, str(folder))
    try:
        with chdir(folder):
            yield
    finally:
        sys.path.remove(str(folder))
