"""Your own simulator and target, with your own rules: a pendulum that is heavier than its model.

    python examples/custom_pair.py [STEPS]

Importing this file registers the target, so from this folder the command line works too:

    mcwm train --env custom_pair:HeavyPendulum-v0 --sim-env Pendulum-v1 --quick
"""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

from mcwm_agents import MCWM, Rules

MAX_SPIN = 7.0


class HeavyPendulum(PendulumEnv):
    """Observes (cos θ, sin θ, θ')."""

    # Imagined steps have no `info`, so rules judge them.
    rules = Rules(
        violation=lambda next_obs: np.abs(next_obs[:, 2]) > MAX_SPIN,
        plausible=lambda obs, action, reward, next_obs: np.abs(np.hypot(*next_obs[:, :2].T) - 1) < 0.2,
    )

    def __init__(self, mass: float = 1.3, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.m = mass

    def step(self, u: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, _ = super().step(u)
        return obs, reward, terminated, truncated, {"cost": float(abs(obs[2]) > MAX_SPIN)}


gym.register("HeavyPendulum-v0", f"{__name__}:HeavyPendulum", max_episode_steps=200)


def main(steps: int = 5_000) -> None:
    model = MCWM(
        "MlpPolicy",
        "HeavyPendulum-v0",
        sim_env="Pendulum-v1",
        initial_steps=500,
        sim_steps=2_000,
        learning_starts=50,
        learning_rate=1e-3,
        policy_kwargs={"net_arch": [64, 64]},
        ensemble={"hidden": [64, 64], "epochs": 40},
        validation={"episodes": 2, "checkpoints": 4},
        seed=0,
    )
    facts = model.learn(steps).diagnostics()
    print("route:", facts["route"]["selected"])
    for point in facts["validation"]:
        print("step {online_step}: return {return_mean:.0f}, violations {violations_mean}".format(**point))
    print(model.equations())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
