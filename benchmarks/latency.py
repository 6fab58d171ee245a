"""The time from an observation to the next action within an episode, as a robot sees it."""

import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.measure import print_table
from mcwm_agents.zoo.run.config import RunConfig, packaged_run
from mcwm_agents.zoo.run.train import train_run

STEPS, EPISODE = 2_000, 250
WAITS: list[float] = []


class Clocked(gym.Wrapper):
    """Notes how long the agent keeps it waiting."""

    def reset(self, **kwargs: Any) -> Any:
        result, self._answered = self.env.reset(**kwargs), time.perf_counter()
        # The first action waits too, which would show any work that follows a reset.
        return result

    def step(self, action: Any) -> Any:
        WAITS.append(time.perf_counter() - self._answered)
        result, self._answered = self.env.step(action), time.perf_counter()
        return result


def robot() -> gym.Env:
    env = gym.make("MCWM/HalfCheetahGravity-v5", max_episode_steps=EPISODE)
    return Clocked(env)


def _row(algo: str, train_freq: Any) -> tuple[str, ...]:
    """A run from the command line, with the default networks and shorter first phases."""
    values = packaged_run(algo, "Robot-v0", quick=False)
    shorter = {"initial_steps": 500, "sim_steps": 1_000, "validation": None, "learning_starts": 0}
    shorter |= {"sim_random_steps": 1_000} if algo == "mcwm_plus" else {}
    values["hyperparams"] |= shorter | {"train_freq": train_freq}
    values |= {"n_timesteps": STEPS, "sim_env": "MCWM/HalfCheetahGravity-v5", "test": {"episodes": 1}}
    WAITS.clear()
    with tempfile.TemporaryDirectory() as folder:
        train_run(RunConfig(env="Robot-v0", **values), Path(folder, "run"))
    online = 1e3 * np.array(WAITS[500:STEPS])
    return algo, str(train_freq), *(f"{ms:,.2f}" for ms in np.quantile(online, (0.5, 0.99, 1)))


def main() -> None:
    gym.register("Robot-v0", robot)
    rows = [_row("mcwm_plus", 1), _row("mcwm_plus", (1, "episode")), _row("mcwm", (1, "episode"))]
    print_table(("agent", "train_freq", "median ms", "99th percentile", "longest"), rows)
