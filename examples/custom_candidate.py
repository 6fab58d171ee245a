"""A world model of your own in the routing, first on logged data alone and then inside the agent.

python examples/custom_candidate.py
"""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from mcwm_agents import MCWM, RoutedWorldModel


class Linear(torch.nn.Module):
    """[s'; r] as a linear function of [s; a; 1]. What is in its state dict is saved with the agent."""

    weights: Tensor
    noise: Tensor

    def __init__(self, obs_size: int, action_size: int, generator: torch.Generator) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(obs_size + action_size + 1, obs_size + 1))
        self.register_buffer("noise", torch.zeros(obs_size + 1))

    def fit(self, train: Any, holdout: Any) -> None:
        x = _inputs(train.obs, train.action).double()
        y = torch.cat([train.next_obs, train.reward[:, None]], dim=1).double()
        self.weights.copy_(torch.linalg.pinv(x) @ y)
        self.noise.copy_((x @ self.weights.double() - y).std(0))

    refit = fit

    def predict(
        self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next observation, the reward and the spread: the mean, or with `generator` a draw."""
        outcome = _inputs(obs, action) @ self.weights
        if generator is not None:
            outcome = outcome + self.noise * torch.randn(outcome.shape, generator=generator).to(obs.device)
        return outcome[:, :-1], outcome[:, -1], self.noise.expand_as(outcome)


def _inputs(obs: Tensor, action: Tensor) -> Tensor:
    return torch.cat([obs, action, torch.ones_like(obs[:, :1])], dim=1)


class Cart(gym.Env):
    """Position and speed under a push and a drag, rewarded for speed."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, drag: float) -> None:
        self.drag = drag

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.normal(size=2), 0
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        position, speed = self.state
        self.state = np.array([position + 0.1 * speed, (1 - self.drag) * speed + 0.5 * action[0]])
        self.steps += 1
        return self.state, self.state[1], False, self.steps == 20, {}


def log(env: Cart, episodes: int) -> dict[str, np.ndarray]:
    """`np.savez(path, **log(...))` makes a file for `--sim-data` or `--target-data`."""
    rows = []
    env.action_space.seed(0)
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        for _ in range(20):
            action = env.action_space.sample()
            next_obs, reward, terminated, _, _ = env.step(action)
            rows.append((obs, action, reward, next_obs, terminated))
            obs = next_obs
    names = ("observations", "actions", "rewards", "next_observations", "terminals")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def main() -> None:
    sim_data, target_data = log(Cart(drag=0.0), 100), log(Cart(drag=0.3), 15)
    settings: dict[str, Any] = {"candidates": {"linear": Linear}, "ensemble": {"hidden": [32], "epochs": 60}}

    world = RoutedWorldModel(**settings).fit(sim_data, target_data)
    print("risks:", world.risks)
    print(world.equations(["position", "speed"], ["push"]))
    print("from speed 1 with no push:", world.predict([0.0, 1.0], [0.0])[0].round(3))

    settings |= {"sim_data": sim_data, "target_data": target_data, "policy_kwargs": {"net_arch": [32]}}
    agent = MCWM("MlpPolicy", lambda: Cart(drag=0.3), learning_starts=0, seed=0, **settings)
    print("the agent deploys:", agent.learn(100).diagnostics()["route"]["selected"])


if __name__ == "__main__":
    main()
