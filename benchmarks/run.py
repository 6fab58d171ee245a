"""Whole MC-WM runs, with their fits, evaluations and files, beside stock SB3 SAC for the same steps."""

import time
from collections.abc import Sequence

from stable_baselines3 import SAC

import mcwm_envs
from benchmarks.measure import print_table
from mcwm_agents.zoo import cli, configs, run


def main(envs: Sequence[str], steps: int) -> None:
    timings = {}
    for env in envs or mcwm_envs.TASKS:
        config = configs.from_arguments(cli._parser().parse_args(["train", "--env", env, "-n", str(steps)]))
        _, summary = run.train(config)
        start = time.perf_counter()
        SAC("MlpPolicy", env, seed=0, device="cpu").learn(steps)
        timings[env] = summary["timing"] | {"stock SB3 SAC": time.perf_counter() - start}
        print(f"Stock SB3 SAC took {timings[env]['stock SB3 SAC'] / 60:.1f} minutes.\n", flush=True)

    phases = dict.fromkeys(phase for timing in timings.values() for phase in timing)
    rows = [(phase, *(f"{t.get(phase, 0) / 60:.1f}" for t in timings.values())) for phase in phases]
    rows.append(("MC-WM over stock", *(f"{t['total'] / t['stock SB3 SAC']:.2f}×" for t in timings.values())))
    print_table(("minutes", *timings), rows)
