"""Times our agents beside their peers, on one thread. Ratios hold within one run of this command."""

import argparse
import os
from importlib import import_module

PARTS = {
    "update": "one update beside SB3, SBX and the arithmetic's limit (about a minute)",
    "step": "a step of each task beside the stock env's",
    "report": "a report on 5,400 made-up records",
    "scaling": "time a step and memory over ten times the paper's steps, with small networks (half an hour)",
    "run": "whole MC-WM runs at the paper's budget, beside stock SB3 SAC (hours without bfloat16)",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parts = parser.add_subparsers(dest="part", metavar="PART", help="default: update")
    commands = {name: parts.add_parser(name, help=text) for name, text in PARTS.items()}
    commands["scaling"].add_argument("--steps", type=int, default=500_000)
    commands["run"].add_argument("envs", nargs="*", metavar="ENV", help="default: the paper's three tasks")
    commands["run"].add_argument("--steps", type=int, default=50_000)
    arguments = vars(parser.parse_args())
    part = arguments.pop("part") or "update"

    # Before torch and JAX load. XLA has no thread limit that covers all its pools, hence the affinity.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    from benchmarks.measure import hardware

    print(hardware(), end="\n\n", flush=True)
    import_module(f"benchmarks.{part}").main(**arguments)


if __name__ == "__main__":
    main()
