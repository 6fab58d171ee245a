"""Whole MC-WM runs, with their fits, evaluations and files, beside stock SB3 SAC for the same steps."""

import time
from collections.abc import Sequence

from stable_baselines3 import SAC

import mcwm_envs
from benchmarks.measure import print_table
from mcwm_agents.zoo import cli
from mcwm_agents.zoo.run.config import from_arguments
from mcwm_agents.zoo.run.train import train_run


def main(envs: Sequence[str], steps: int) -> None:
    envs = envs or list(mcwm_envs.TASKS)
    # Once, since nearly all its time goes on updates, which cost the same on every task.
    start = time.perf_counter()
    SAC("MlpPolicy", envs[0], seed=0, device="cpu").learn(steps)
    stock = time.perf_counter() - start
    print(f"Stock SB3 SAC took {stock / 60:.1f} minutes on {envs[0]}.\n", flush=True)

    timings = {}
    for env in envs:
        config = from_arguments(cli.build_parser().parse_args(["train", "--env", env, "-n", str(steps)]))
        timings[env] = train_run(config)[1]["timing"]
    phases = dict.fromkeys(phase for timing in timings.values() for phase in timing)
    rows = [(phase, *(f"{t.get(phase, 0) / 60:.1f}" for t in timings.values())) for phase in phases]
    rows.append(("total over stock SAC's", *(f"{t['total'] / stock:.2f}×" for t in timings.values())))
    print_table(("minutes", *timings), rows)
