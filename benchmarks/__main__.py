"""Times our agents beside their peers, on one thread. Ratios hold within one run of this command."""

import argparse
import os
from importlib import import_module

PARTS = {
    "update": "the paper's update and mcwm_plus's, beside SB3, SBX and the arithmetic's limit (two minutes)",
    "model": "a gradient step of each world model",
    "step": "a step of each task beside the stock env's",
    "latency": "from an observation to the next action, while a robot trains",
    "logs": "loading a million logged steps",
    "diagnosis": "the shifts that diagnose finds, and its false alarms (ten minutes)",
    "report": "a report on 5,400 made-up records",
    "scaling": "time a step and memory over ten times the paper's steps, with small networks (half an hour)",
    "run": "whole runs at the paper's budget, by phase (up to half an hour each)",
    "gpu": "the update, the model step, a run and a study's runs an hour, with CUDA graphs",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parts = parser.add_subparsers(dest="part", metavar="PART", help="default: update and model")
    commands = {name: parts.add_parser(name, help=text) for name, text in PARTS.items()}
    commands["scaling"].add_argument("--steps", type=int, default=500_000)
    commands["diagnosis"].add_argument("--seeds", type=int, default=20)
    commands["run"].add_argument("envs", nargs="*", metavar="ENV", help="default: the paper's three tasks")
    commands["run"].add_argument("--algo", default="mcwm")
    for name, device in (("update", "cpu"), ("model", "cpu"), ("gpu", "cuda")):
        commands[name].add_argument("--device", default=device)
    commands["gpu"].add_argument("--cells", type=int, default=8, help="that the study runs at once")
    commands["gpu"].add_argument("--quick", action="store_true", help="runs at the quick budget")
    arguments = vars(parser.parse_args())
    part, device = arguments.pop("part"), arguments.get("device", "cpu")

    # Before torch and JAX load.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false")
    if device == "cpu":
        os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")
        # XLA has no thread limit that covers all its pools.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    from benchmarks.measure import hardware
    from mcwm_agents.errors import InputError
    from mcwm_agents.zoo.run.hardware import check_device

    try:
        check_device(device)
    except InputError as error:
        parser.error(str(error))
    print(hardware(device), end="\n\n", flush=True)
    for name in [part] if part else ["update", "model"]:
        import_module(f"benchmarks.{name}").main(**arguments)


if __name__ == "__main__":
    main()
