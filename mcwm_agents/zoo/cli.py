"""The command line. Heavy imports wait until the arguments are parsed, so that help comes at once."""

import argparse
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from mcwm_agents.errors import Busy, InputError, TrainingError, one_line, unknown
from mcwm_agents.zoo import ALGORITHMS, BUSY


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse prints the whole usage."""
        self.exit(2, f"error: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    args, strangers = _parser().parse_known_args(argv)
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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mcwm", description="Train and evaluate agents on shifted tasks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train and test an agent, and write a run folder")
    train.set_defaults(handler=_train, parser=train)
    train.add_argument("--algo", help=f"{', '.join(ALGORITHMS)}, or module:Class (default: mcwm)")
    train.add_argument("--env", help="the target's id, such as MCWM/HalfCheetahGravity-v5")
    train.add_argument("--seed", type=int, help="the training seed (default: 0)")
    train.add_argument(
        "-n", "--n-timesteps", metavar="STEPS", help="target training steps, random ones included"
    )
    train.add_argument("--quick", action="store_true", help="a small budget and small networks")
    train.add_argument("--run-dir", type=Path, metavar="DIR", help="default: runs/ALGO/ENV/seed-SEED")
    train.add_argument("--resume", action="store_true", help="go on from the run's last checkpoint")
    train.add_argument(
        "--route", choices=("auto", "direct", "residual"), help="force the deployed world model"
    )
    train.add_argument("--sim-env", metavar="ID", help="the simulator's id (default: the task's own twin)")
    train.add_argument("--sim-data", type=Path, metavar="NPZ", help="logged steps, in place of the simulator")
    train.add_argument(
        "--target-data", type=Path, metavar="NPZ", help="logged target steps, in place of the initial ones"
    )
    for flags, text in (
        (("--env-kwargs",), "arguments of the target, and of its twin"),
        (("--sim-env-kwargs",), "arguments of the simulator"),
        (("-params", "--hyperparams"), "settings with YAML values, such as gamma:0.98 ensemble.members:7"),
    ):
        train.add_argument(*flags, nargs="+", action="extend", default=[], metavar="KEY:VALUE", help=text)
    train.add_argument(
        "-conf", "--conf-file", type=Path, metavar="FILE", help="settings by env id, or a run's config.yml"
    )
    train.add_argument("--device", help="a torch device (default: cpu)")
    train.add_argument("--num-threads", type=int, metavar="N", help="default: 1")

    evaluate = commands.add_parser(
        "evaluate", help="run a trained agent's deterministic policy on its target"
    )
    evaluate.set_defaults(handler=_evaluate, parser=evaluate)
    evaluate.add_argument("run_dir", type=Path, metavar="RUN_DIR")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="default: as many as the run's test")
    evaluate.add_argument("--video", type=Path, metavar="FILE", help="film the first episode, as .mp4")
    evaluate.add_argument(
        "--sweep", nargs="+", metavar=("SHIFT", "LEVEL"), help="play each level of a shift, such as: mass 1 2"
    )
    evaluate.add_argument(
        "--plot", type=Path, metavar="FILE", help="the sweep's plot (default: sweep-SHIFT.png)"
    )
    evaluate.add_argument("--json", action="store_true", help="print the result as JSON")

    listing = commands.add_parser("list", help="show the tasks, shifts, constraints and algorithms")
    listing.set_defaults(handler=_list, parser=listing)
    return parser


def _train(args: argparse.Namespace) -> None:
    from mcwm_agents.zoo import configs

    config = configs.from_arguments(args)

    from mcwm_agents.zoo import console, run

    folder, summary = run.train(config, args.run_dir, args.resume)
    console.print_summary(summary, folder)


def _evaluate(args: argparse.Namespace) -> None:
    if args.video and sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        # MuJoCo reads this when it is first imported.
        os.environ.setdefault("MUJOCO_GL", "egl")

    _require_suffix("--video", args.video, ".mp4")
    _require_suffix("--plot", args.plot, ".png", ".pdf", ".svg")
    if args.plot and not args.sweep:
        raise InputError("--plot draws a sweep: add --sweep SHIFT")
    if args.video and args.sweep:
        raise InputError("--video films the run's own target, so it does not go with --sweep")

    from mcwm_agents.zoo import console, sweep
    from mcwm_agents.zoo.evaluation import FinishedRun

    run = FinishedRun(args.run_dir, args.episodes)
    if args.video:
        run.film(args.video)
    result = sweep.sweep(run, args.sweep[0], args.sweep[1:]) if args.sweep else run.evaluate()
    plot = args.sweep and (args.plot or Path(f"sweep-{args.sweep[0]}.png"))
    if args.json:
        print(json.dumps(result, indent=2))
    elif args.sweep:
        console.print_sweep({sweep.level_text(point["level"]): point for point in result["levels"]}, plot)
    else:
        console.print_episodes(result, args.video)
    if plot:
        sweep.plot(result, f"{run.config.algo} trained on {run.config.env}", plot)


def _require_suffix(flag: str, path: Path | None, *suffixes: str) -> None:
    if path is not None and path.suffix not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, got {path}")


def _list(args: argparse.Namespace) -> None:
    from mcwm_agents.zoo.catalogue import catalogue

    print(catalogue())
