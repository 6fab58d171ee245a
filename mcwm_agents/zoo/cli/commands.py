"""What each command does. Heavy imports wait until the cheap checks are made."""

import argparse
import json
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from mcwm_agents.errors import InputError
from mcwm_agents.zoo.run import origin

if TYPE_CHECKING:
    from mcwm_agents.zoo.run.config import RunConfig

GPU_WORKERS = 8
DEFAULT_TRIALS = 20
SHARED_PHASES = "simulator-phases"


def train(args: argparse.Namespace) -> None:
    if (args.n_trials or args.search_space) and not args.optimize:
        raise InputError("--n-trials and --search-space belong to a search: add -optimize")
    if args.optimize and args.track:
        raise InputError("--track logs one run, so it does not go with -optimize")

    from mcwm_agents.zoo.run.config import from_arguments

    # Where the command names its inputs again, those in the working folder come first.
    restated = bool(args.conf_file or args.env)
    home = origin.find(args.run_dir if args.resume else None, restated)
    home = home or origin.find(args.conf_file and args.conf_file.parent, prefer_here=True)
    root = Path() if home is None else Path.cwd()
    with _entered(home, args):
        config = from_arguments(args)

        if args.optimize:
            _search(config, args)
            return

        from mcwm_agents.zoo.run import console
        from mcwm_agents.zoo.run.tracking import Tracker
        from mcwm_agents.zoo.run.train import train_run

        options = {name: getattr(args, f"wandb_{name}") for name in ("entity", "group", "tags")}
        tracker = Tracker(options | {"project": args.wandb_project_name}) if args.track else None
        folder, summary = train_run(
            config, args.run_dir, args.resume, root, args.trusted, tracker=tracker, phases=args.shared_phases
        )
    console.print_summary(summary, folder)


def _search(config: "RunConfig", args: argparse.Namespace) -> None:
    from mcwm_agents.zoo import search
    from mcwm_agents.zoo.yaml_io import parse_pairs

    space = parse_pairs(args.search_space, "--search-space", nest=False)
    fixed = parse_pairs(args.hyperparams, "--hyperparams")
    trials = args.n_trials or DEFAULT_TRIALS
    folder, result = search.search(
        config, args.run_dir, trials, space, fixed, args.sampler, args.pruner, args.resume, args.trusted
    )
    search.print_result(result, folder)


def _entered(home: Path | None, args: argparse.Namespace) -> AbstractContextManager[None]:
    """The paths among the flags go on meaning what they did in the working folder."""
    if home is not None:
        vars(args).update(
            {name: value.absolute() for name, value in vars(args).items() if isinstance(value, Path)}
        )
    return origin.entered(home)


def evaluate(args: argparse.Namespace) -> None:
    if args.video and sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        # MuJoCo reads this when it is first imported.
        os.environ.setdefault("MUJOCO_GL", "egl")

    if args.episodes is not None and args.episodes < 1:
        raise InputError(f"--episodes must be 1 or more, got {args.episodes}")
    _require_suffix("--video", args.video, ".mp4")
    _require_suffix("--plot", args.plot, ".png", ".pdf", ".svg")
    if args.plot and not args.sweep:
        raise InputError("--plot draws a sweep: add --sweep SHIFT")
    if args.video and args.sweep:
        raise InputError("--video films the run's own target, so it does not go with --sweep")

    from mcwm_agents.zoo.evaluation import sweep
    from mcwm_agents.zoo.evaluation.finished_run import FinishedRun
    from mcwm_agents.zoo.evaluation.saved_policy import SavedPolicy
    from mcwm_agents.zoo.run import console
    from mcwm_agents.zoo.yaml_io import parse_pairs

    env_kwargs = parse_pairs(args.env_kwargs, "--env-kwargs")
    with _entered(_home_of(args.run_dir, prefer_here=bool(args.env)), args):
        run = FinishedRun(
            SavedPolicy.open(args.run_dir, args.algo, args.trusted), args.episodes, args.env, env_kwargs
        )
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
        sweep.plot(result, run.title, plot)


def _home_of(source: Path, prefer_here: bool = False) -> Path | None:
    return origin.find(source if source.is_dir() else source.parent, prefer_here)


def export(args: argparse.Namespace) -> None:
    if args.out is None and args.minari is None:
        raise InputError("say what to export: FILE.onnx for the policy, or --minari ID for the real steps")
    _require_suffix("the policy's file", args.out, ".onnx")

    from mcwm_agents.zoo.evaluation.minari_export import export_minari
    from mcwm_agents.zoo.evaluation.onnx_export import export_onnx
    from mcwm_agents.zoo.evaluation.saved_policy import SavedPolicy

    if args.out is not None:
        with _entered(_home_of(args.run_dir), args):
            signature = export_onnx(SavedPolicy.open(args.run_dir, args.algo, args.trusted), args.out)
        print(f"Wrote {args.out} ({signature}).")
    if args.minari is not None:
        print(export_minari(args.run_dir, args.minari))


def _require_suffix(flag: str, path: Path | None, *suffixes: str) -> None:
    if path is not None and path.suffix not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, got {path}")


def study(args: argparse.Namespace) -> int:
    from mcwm_agents.zoo.study.file import read_study

    study = read_study(args.file, args.seeds, args.quick)

    from mcwm_agents.nn.precision import require_supported
    from mcwm_agents.zoo.algorithms import is_agent
    from mcwm_agents.zoo.run.hardware import check_device, limited_threads
    from mcwm_agents.zoo.study import cluster, plan, process, runner, streams

    device = args.device or "cpu"
    if args.ray and device != "cpu":
        raise InputError("--ray runs cells on CPUs, so it does not go with --device")
    require_supported(device)
    check_device(device, args.cuda_graphs)
    manifest = plan.plan(study, args.trusted)
    cells = runner.own_cells(manifest, args.shard)
    if args.dry_run:
        runner.list_cells(cells, args.out)
        return 0
    workers = args.workers or (GPU_WORKERS if device.startswith("cuda") else None)
    executor: process.Executor
    if args.cuda_graphs:
        executor = streams.CudaStreams(workers or GPU_WORKERS)
    else:
        executor = cluster.Cluster(args.ray, workers) if args.ray else process.Processes(workers)
    executor.trusted = args.trusted
    executor.phases = args.out.absolute() / SHARED_PHASES if study.share_simulator_phases else None
    manifest.store(args.out)
    captured = {
        group.folder for group in manifest.groups if args.cuda_graphs and is_agent(group.config["algo"])
    }
    cells = [cell._replace(device=device, cuda_graphs=cell.group.folder in captured) for cell in cells]
    with limited_threads(1):
        return 0 if runner.run_cells(cells, args.out, executor) else 1


def report(args: argparse.Namespace) -> None:
    from mcwm_agents.zoo.report.build import write_report

    report = write_report(args.folder, args.out, args.study, args.goal)
    for chapter in report.chapters:
        print(f"{chapter.title}: {chapter.text}")
    print(*report.notes, f"Open {report.page}. Markdown, LaTeX, CSV and the figures are beside it.", sep="\n")


def catalogue(args: argparse.Namespace) -> None:
    from mcwm_agents.zoo.cli import catalogue

    print(catalogue.catalogue())
