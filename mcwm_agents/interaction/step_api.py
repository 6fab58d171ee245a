"""Accepts Safety-Gymnasium's step, which returns a cost after the reward."""

from typing import Any

import gymnasium as gym

from mcwm_agents.errors import EnvOutputError


def five_values(result: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    """What `step` returned, in Gymnasium's form. A cost goes into `info`."""
    if len(result) == 6:
        obs, reward, cost, terminated, truncated, info = result
        return obs, reward, terminated, truncated, {**info, "cost": cost}
    if len(result) != 5:
        raise EnvOutputError(f"the env's step returned {len(result)} values, and Gymnasium's returns 5")
    return result


class FiveValues(gym.Wrapper):
    """Goes under wrappers that unpack a step. It is left out of the env's spec."""

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def step(self, action: Any) -> Any:
        return five_values(self.env.step(action))
