"""The command line's flags."""

import argparse
from pathlib import Path
from typing import NoReturn

from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.zoo.cli import commands, diagnose


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse prints the whole usage."""
        self.exit(2, f"error: {message} (see --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mcwm", description="Train, evaluate and compare agents on shifted tasks.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    train = subparsers.add_parser("train", help="train and test an agent, and write a run folder")
    train.set_defaults(handler=commands.train, parser=train)
    train.add_argument("--algo", help=f"{', '.join(ALGORITHMS)}, or module:Class (default: mcwm)")
    train.add_argument("--env", help="the target's id, such as MCWM/HalfCheetahGravity-v5")
    train.add_argument("--seed", type=int, help="the training seed (default: 0)")
    train.add_argument(
        "-n", "--n-timesteps", metavar="STEPS", help="target training steps, random ones included"
    )
    train.add_argument("--quick", action="store_true", help="a small budget and small networks")
    train.add_argument("--run-dir", type=Path, metavar="DIR", help="default: runs/ALGO/ENV/seed-SEED")
    train.add_argument(
        "--resume",
        action="store_true",
        help="go on from the run's last checkpoint, or with a larger -n extend it",
    )
    train.add_argument(
        "--route",
        choices=("auto", "direct", "residual", "tuned", "calibrated"),
        help="force the deployed world model",
    )
    train.add_argument("--sim-env", metavar="ID", help="the simulator's id (default: the task's own twin)")
    train.add_argument("--sim-data", type=Path, metavar="LOG", help="logged steps, in place of the simulator")
    train.add_argument(
        "--pretrained",
        type=Path,
        metavar="ZIP",
        help="another run's pretrained.zip, in place of learning in the simulator",
    )
    train.add_argument(
        "--shared-phases",
        type=Path,
        metavar="DIR",
        help="reuse an equal simulator phase from here, or leave one",
    )
    train.add_argument(
        "--target-data", type=Path, metavar="LOG", help="logged target steps, in place of the initial ones"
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
    train.add_argument("--num-threads", type=int, metavar="N", help="default: 1")
    _add_search_flags(train.add_argument_group("searching hyperparameters"))
    tracking = train.add_argument_group("Weights & Biases")
    tracking.add_argument("--track", action="store_true", help="log the curves and the summary there too")
    tracking.add_argument("--wandb-project-name", default="mcwm", metavar="NAME", help="default: mcwm")
    tracking.add_argument("--wandb-entity", metavar="NAME")
    tracking.add_argument("--wandb-group", metavar="NAME")
    tracking.add_argument("-tags", "--wandb-tags", nargs="+", metavar="TAG")

    evaluate = subparsers.add_parser(
        "evaluate", help="run a trained agent's deterministic policy on its target"
    )
    evaluate.set_defaults(handler=commands.evaluate, parser=evaluate)
    export = subparsers.add_parser("export", help="write a policy as ONNX, or a run's real steps for Minari")
    export.set_defaults(handler=commands.export, parser=export)
    for command in (evaluate, export):
        command.add_argument("run_dir", type=Path, metavar="RUN_DIR_OR_MODEL")
        command.add_argument("--algo", help="the class of a bare model file that does not name its own")
    export.add_argument("out", type=Path, nargs="?", metavar="FILE.onnx")
    export.add_argument("--minari", metavar="ID", help="the new dataset's id, such as robot/walk-v0")
    evaluate.add_argument("--env", metavar="ID", help="default: the run's own")
    evaluate.add_argument(
        "--env-kwargs",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY:VALUE",
        help="such as shift.mass:2",
    )
    evaluate.add_argument("--episodes", type=int, metavar="N", help="default: as many as the run's test")
    evaluate.add_argument("--video", type=Path, metavar="FILE", help="film the first episode, as .mp4")
    evaluate.add_argument(
        "--sweep", nargs="+", metavar=("SHIFT", "LEVEL"), help="play each level of a shift, such as: mass 1 2"
    )
    evaluate.add_argument(
        "--plot", type=Path, metavar="FILE", help="the sweep's plot (default: sweep-SHIFT.png)"
    )
    evaluate.add_argument("--json", action="store_true", help="print the result as JSON")

    diagnose.add_flags(
        subparsers.add_parser("diagnose", help="find where a simulator is wrong, and by how much")
    )

    study = subparsers.add_parser("study", help="run a matrix of methods, tasks and seeds, or go on with it")
    study.set_defaults(handler=commands.study, parser=study)
    study.add_argument(
        "file",
        metavar="FILE",
        help="a YAML file, or small, main, forced, mechanisms, backends, plus_mechanisms or odrl",
    )
    study.add_argument(
        "--out", type=Path, default=Path("runs/study"), metavar="DIR", help="default: runs/study"
    )
    study.add_argument("--dry-run", action="store_true", help="check the study and list its cells")
    study.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="in place of the file's")
    study.add_argument("--quick", action="store_true", help="every run at the quick budget")
    study.add_argument(
        "--workers", type=_count, metavar="N", help="cells at a time (default: one a core, or 8 on a GPU)"
    )
    study.add_argument(
        "--shard", type=_shard, default=(0, 1), metavar="I/N", help="only every Nth cell, from I"
    )
    study.add_argument("--ray", metavar="ADDRESS", help="run the cells on this Ray cluster")

    for command in (train, study):
        command.add_argument("--device", help="cpu or cuda (default: cpu)")
        command.add_argument(
            "--cuda-graphs", action="store_true", default=None, help="capture updates and fits (experimental)"
        )
    for command in (train, evaluate, export, study):
        command.add_argument(
            "--trusted", action="store_true", help="let a model file or a pickled log run its code"
        )

    report = subparsers.add_parser("report", help="turn run records into tables and figures")
    report.set_defaults(handler=commands.report, parser=report)
    report.add_argument("folder", type=Path, metavar="DIR", help="a study's folder, or any folder of runs")
    report.add_argument("--out", type=Path, metavar="DIR", help="default: DIR/report")
    report.add_argument("--study", nargs="+", default=[], metavar="NAME", help="default: all in the folder")
    report.add_argument(
        "--goal", nargs="+", default=[], metavar="[TASK=]RETURN", help="count the target steps to this return"
    )

    listing = subparsers.add_parser("list", help="show the tasks, shifts, constraints and algorithms")
    listing.set_defaults(handler=commands.catalogue, parser=listing)
    return parser


def _add_search_flags(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "-optimize",
        "--optimize-hyperparameters",
        "--optimize",
        dest="optimize",
        action="store_true",
        help="search with Optuna, on validation episodes alone",
    )
    group.add_argument("--n-trials", type=_count, metavar="N", help="each is a whole run (default: 20)")
    group.add_argument("--sampler", choices=("tpe", "random"), default="tpe")
    group.add_argument("--pruner", choices=("median", "none"), default="median")
    group.add_argument(
        "--search-space",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY:VALUES",
        help="such as gamma:[0.95,0.99] 'tau:{low: 0.001, high: 0.1, log: true}'",
    )


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(count) >= max(int(index), 1)):
        raise argparse.ArgumentTypeError(f"expected I/N, such as 3/20, with I at most N, got {text!r}")
    return int(index), int(count)
