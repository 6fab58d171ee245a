"""Failures whose message is meant for the user. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """An argument, a file or an environment that cannot be used."""


class Busy(InputError):
    """Another process holds a folder."""


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM."""

    def __init__(self, signal: int) -> None:
        super().__init__()
        self.signal = signal


class TrainingError(RuntimeError):
    """Training met values it cannot go on from."""


class EnvOutputError(TrainingError):
    """An env returned a non-finite or malformed value. The agent's own state is still valid."""


@contextmanager
def naming_step(step: int) -> Iterator[None]:
    """Add the training step to the message of a `TrainingError` that is raised in the block."""
    try:
        yield
    except TrainingError as error:
        raise type(error)(f"after training step {step:,}, {error}") from error


def unknown(kind: str, name: object, choices: Iterable[str], shown: Iterable[str] | None = None) -> str:
    """A message that names the near miss, or else the choices: all of them, or those `shown`."""
    # Imported here, so that the command line's help does not wait for Gymnasium.
    from mcwm_envs.arguments import near_miss

    choices = sorted(choices)
    close = near_miss(name, choices)
    hint = f"did you mean {close!r}?" if close else f"choose from {', '.join(shown or choices)}"
    return f"unknown {kind} {one_line(repr(name))}: {hint}"


def extra(module: str, name: str) -> Any:
    """Import a module that comes with the package's extra of that name."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the extra {name!r} ({error}): run pip install '.[{name}]' in the clone"
        ) from error


def check_format(found: object, current: int, what: str) -> None:
    if found not in range(1, current + 1):
        raise InputError(f"{what} has format version {found!r}, and this release reads up to {current}")


def one_line(value: object, at_most: int = 200) -> str:
    """Shorten another library's message, or an object, to fit an error of one line."""
    text = " ".join(str(value).split())
    return text if len(text) <= at_most else f"{text[: at_most - 3]}..."
