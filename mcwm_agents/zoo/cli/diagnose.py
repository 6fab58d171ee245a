"""The `diagnose` command."""

import argparse
import json
from contextlib import closing
from pathlib import Path

from mcwm_agents.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=diagnose, parser=parser)
    parser.add_argument("--env", metavar="ID", help="the target")
    parser.add_argument("--sim-env", metavar="ID", help="the simulator (default: the task's own twin)")
    for flag, text in (
        ("--env-kwargs", "the target, and of its twin"),
        ("--sim-env-kwargs", "the simulator"),
    ):
        parser.add_argument(
            flag, nargs="+", action="extend", default=[], metavar="KEY:VALUE", help=f"arguments of {text}"
        )
    for side, name in (("target", "target"), ("sim", "simulator")):
        parser.add_argument(
            f"--{side}-data", type=Path, metavar="LOG", help=f"logged steps, in place of the {name}"
        )
    parser.add_argument("--steps", type=int, metavar="N", help="random steps in the target (default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write a page, and the calibrated XML")
    parser.add_argument("--trusted", action="store_true", help="let a pickled log run its code")


def diagnose(args: argparse.Namespace) -> None:
    if not (args.env or args.target_data):
        raise InputError("name the target with --env, or its log with --target-data")
    if args.sim_data and (args.sim_env or args.sim_env_kwargs):
        raise InputError("pass --sim-env or --sim-data, and not both")
    if args.target_data and args.steps is not None:
        raise InputError("--steps counts new steps in the target, so it does not go with --target-data")

    import mcwm_agents
    from mcwm_agents.interaction.envs import missing_simulator
    from mcwm_agents.interaction.names import coordinate_names
    from mcwm_agents.schema import parse
    from mcwm_agents.zoo import diagnosis_page
    from mcwm_agents.zoo.run.config import RunConfig
    from mcwm_agents.zoo.run.environments import RunEnvs
    from mcwm_agents.zoo.run.hardware import limited_threads
    from mcwm_agents.zoo.yaml_io import parse_pairs

    if args.out:
        diagnosis_page.require_free(args.out)
    pair = {"env": args.env or "", "sim_env": args.sim_env}
    pair |= {
        name: parse_pairs(getattr(args, name), f"--{name}".replace("_", "-"))
        for name in ("env_kwargs", "sim_env_kwargs")
    }
    with (
        closing(RunEnvs(parse(RunConfig, {"algo": "mcwm", "n_timesteps": 0} | pair))) as envs,
        limited_threads(1),
    ):
        simulator = args.sim_data or (envs.simulator if args.env or args.sim_env else None)
        if simulator is None:
            raise missing_simulator("diagnose", None, " or sim_data (--sim-data)")
        # A robot is opened beside its log only if nothing else can name the columns.
        names = coordinate_names(envs.target) if args.env and args.target_data and args.sim_data else None
        found = mcwm_agents.diagnose(
            simulator,
            args.target_data or envs.target,
            steps=1_000 if args.steps is None else args.steps,
            seed=args.seed,
            names=names,
            trusted=args.trusted,
        )
    text = json.dumps(found.to_dict(), indent=2) if args.json else str(found)
    # The files come first, so that a closed pipe loses no real step.
    try:
        if args.out:
            steps = None if args.target_data else diagnosis_page.write_steps(found, args.out)
            against = args.sim_data or args.sim_env or "its simulator"
            diagnosis_page.write_page(found, f"{args.target_data or args.env} against {against}", args.out)
            if not args.json:
                text += f"\n\nOpen {args.out / diagnosis_page.PAGE}."
                text += f" The target's steps are in {steps}." if steps else ""
    finally:
        print(text)
