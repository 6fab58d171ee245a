"""How often a finished run's route would come out the same on other initial target datasets.

    python benchmarks/route_stability.py RUN_DIR [DATASETS]

The run's simulator model is reused, since fitting it takes most of the time.
"""

import sys
from pathlib import Path

from stable_baselines3.common.logger import Logger

from mcwm_agents import MCWM
from mcwm_agents.interaction.episodes import collect_random
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.config import read_run_config
from mcwm_agents.zoo.run.console import describe_route
from mcwm_agents.zoo.run.environments import make_target
from mcwm_agents.zoo.run.hardware import limited_threads


def main(folder: Path, datasets: int = 5) -> None:
    env = make_target(read_run_config(folder / records.CONFIG))
    for seed in range(1, datasets + 1):
        agent = MCWM.load(folder / records.MODEL, env, "cpu", same_target=False, seed=seed, route="auto")
        steps = range(agent.config.initial_steps)
        agent.replay_buffer.add_rows(collect_random(env, steps, seed, agent.device, agent.policy.units.dtype))
        agent.replay_buffer.current_rows = len(steps)
        agent.set_logger(Logger(None, []))
        agent._route()
        route = agent.diagnostics()["route"]
        print(f"dataset {seed}: {describe_route(route)}, RMSE ratio {route['rmse_ratio']:.1f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with limited_threads(1):
        main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
