"""The simulator of a servo arm, which should swing to the angle 0 without going too fast."""

from typing import Any

import gymnasium as gym
import numpy as np

from mcwm_agents import Rules

PERIOD, MAX_SPEED = 0.01, 6.0


class Servo(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-12.0, 12.0, (1,), np.float32)
    observation_names, action_names = ("angle", "speed"), ("volts",)
    rules = Rules(violation=lambda next_obs: np.abs(next_obs[:, 1]) > MAX_SPEED)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.place(self.np_random.uniform(-1, 1))
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state = self.drive(float(action[0]))
        return self.state, 1 - abs(float(self.state[0])), False, False, {}

    def place(self, angle: float) -> np.ndarray:
        return np.array([angle, 0.0])

    def drive(self, volts: float) -> np.ndarray:
        angle, speed = self.state
        speed += PERIOD * (8 * volts - 2 * speed - 20 * np.sin(angle))
        return np.array([angle + PERIOD * speed, speed])


gym.register("Servo-v0", f"{__name__}:Servo", max_episode_steps=50)
