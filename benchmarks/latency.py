"""The time from an observation to the next action within an episode, as a robot sees it."""

import io
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.measure import print_table
from mcwm_agents.zoo.run import console
from mcwm_agents.zoo.run.config import RunConfig, packaged_run
from mcwm_agents.zoo.run.train import train_run

STEPS, EPISODE = 2_000, 250
TASK = "MCWM/HalfCheetahGravity-v5"
BRIEF = {
    "initial_steps": EPISODE,
    "learning_starts": 0,
    "sim_steps": 250,
    "batch_size": 8,
    "validation": None,
}
BRIEF_FITS: dict[str, dict[str, Any]] = {
    "mcwm_plus": {
        "sim_random_steps": 250,
        "gradient_steps": 1,
        "ensemble": {"first_steps": 10, "refit_steps": 10},
        "residual": {"epochs": 2, "refit_epochs": 2},
        "imagination": {"rows": 1_000},
    },
    "mcwm": {"ensemble": {"epochs": 2, "refit_epochs": 2}, "residual": {"epochs": 2, "refit_epochs": 2}},
}
WAITS: list[float] = []


class Clocked(gym.Wrapper):
    """Notes how long the agent keeps it waiting."""

    @property
    def rules(self) -> Any:
        return self.env.get_wrapper_attr("rules")

    def reset(self, **kwargs: Any) -> Any:
        result, self._answered = self.env.reset(**kwargs), time.perf_counter()
        # The first action waits too, which would show any work that follows a reset.
        return result

    def step(self, action: Any) -> Any:
        WAITS.append(time.perf_counter() - self._answered)
        result, self._answered = self.env.step(action), time.perf_counter()
        return result


def _row(algo: str) -> tuple[str, ...]:
    """A run from the command line with the default networks, which learns little between episodes."""
    values = packaged_run(algo, "Robot-v0", quick=False)
    values["hyperparams"] |= BRIEF | BRIEF_FITS[algo] | {"train_freq": (1, "episode")}
    values |= {"n_timesteps": STEPS, "sim_env": TASK, "test": {"episodes": 1}}
    WAITS.clear()
    with tempfile.TemporaryDirectory() as folder, console.writing_to(io.StringIO()):
        train_run(RunConfig(env="Robot-v0", **values), Path(folder, "run"))
    online = 1e3 * np.array(WAITS[EPISODE:STEPS])
    return algo, *(f"{ms:.2f}" for ms in np.quantile(online, (0.5, 0.99, 1)))


def main() -> None:
    gym.register("Robot-v0", lambda **_: Clocked(gym.make(TASK, max_episode_steps=EPISODE)))
    print_table(("agent", "median ms", "99th percentile", "longest"), list(map(_row, BRIEF_FITS)))
