"""The `mcwm` command. Nothing heavy is imported here, so that help comes at once."""

import io
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from mcwm_agents.errors import Busy, InputError, TrainingError, one_line, unknown
from mcwm_agents.zoo import BUSY
from mcwm_agents.zoo.cli.parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    args, strangers = build_parser().parse_known_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show is no reason to stop a study.
        sys.stdout.reconfigure(errors="backslashreplace")
    # As under `python -m`, so that `module:Name` finds a user's own envs and algorithms.
    sys.path.append(str(Path.cwd()))
    try:
        if strangers:
            raise InputError(
                unknown("argument", strangers[0].partition("=")[0], args.parser._option_string_actions)
            )
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return args.handler(args) or 0
    except (InputError, TrainingError, OSError, MemoryError) as error:
        text = (
            error.strerror if isinstance(error, OSError) and error.strerror and not error.filename else error
        )
        print(f"error: {text}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return BUSY if isinstance(error, Busy) else 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interrupt:
        print("interrupted", *getattr(interrupt, "__notes__", ()), sep="\n", file=sys.stderr)
        return 128 + getattr(interrupt, "signal", signal.SIGINT)


def _show_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    print(f"warning: {one_line(message, 400)}", file=sys.stderr)
