"""A small servo whose gap is known."""

import gymnasium as gym
import numpy as np

STEP, DRAG, MOTOR = 0.02, 1.5, 0.7


class Servo(gym.Env):
    """It keeps its state in plain attributes. `hidden` keeps it where nothing can set it."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-2, 2, (1,), np.float32)
    observation_names, action_names = ("angle", "speed"), ("volts",)

    def __init__(self, drag=0.0, motor=1.0, noise=0.0, gusts=0.0, bonus=0.0, unit=1.0, hidden=False):
        self.settings, self.hidden = (drag, motor, noise, gusts, bonus, unit, None), hidden

    def read(self):
        noise, unit = self.settings[2], self.settings[5]
        self.memory = {"state": (self.angle, self.speed)}
        return unit * (np.array([self.angle, self.speed]) + noise * self.np_random.normal(size=2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform(-1, 1, 2).tolist()
        return self.read(), {}

    def step(self, action):
        drag, motor, _, gusts, bonus, *_ = self.settings
        angle, speed = self.memory["state"] if self.hidden else (self.angle, self.speed)
        torque = 10 * motor * float(action[0]) - (0.5 + drag) * speed - 5 * np.sin(angle)
        self.angle = angle + STEP * speed
        self.speed = speed + STEP * torque + gusts * self.np_random.normal()
        return self.read(), bonus - angle**2, False, False, {}


gym.register("Toy/Servo-v0", Servo, max_episode_steps=100)
