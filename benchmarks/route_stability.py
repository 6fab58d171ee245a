"""How often a finished run's route would come out the same on other initial target datasets.

    python benchmarks/route_stability.py RUN_DIR [DATASETS]

The run's simulator model is reused, since fitting it takes most of the time.
"""

import sys
from pathlib import Path

from mcwm_agents import MCWM
from mcwm_agents.interaction.episodes import collect_random
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.router import Router
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.configs import read_run_config
from mcwm_agents.zoo.run.environments import limited_threads, make_target


def main(folder: Path, datasets: int = 5) -> None:
    env = make_target(read_run_config(folder / records.CONFIG))
    agent = MCWM.load(folder / records.MODEL, device="cpu")
    (obs_size,), (action_size,) = agent.observation_space.shape, agent.action_space.shape
    units = agent.policy.units
    for seed in range(1, datasets + 1):
        world = Router(obs_size, action_size, agent.config, Streams(seed), units=units)
        world.simulator.load_state_dict(agent._world.simulator.state_dict())
        rows = collect_random(env, range(agent.config.initial_steps), seed, agent.device, units.dtype)
        world.fit_target(units.rows_in(rows), PhaseTimer())
        risks = ", ".join(f"{name} {risk:.4f}" for name, risk in world.risks.items())
        print(f"dataset {seed}: {world.selected} ({risks}), RMSE ratio {world.rmse_ratio:.1f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with limited_threads(1):
        main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
