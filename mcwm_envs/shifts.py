"""Changes to a stock body's dynamics."""

from dataclasses import dataclass

import mujoco
import numpy as np


@dataclass(frozen=True)
class Shift:
    """Gravity and friction as multiples of the stock values, and broken actuators by their joints' names."""

    gravity: float = 1.0
    friction: float = 1.0
    broken: tuple[str, ...] = ()

    def apply(self, model: mujoco.MjModel) -> None:
        model.opt.gravity[:] *= self.gravity
        # A contact takes the larger friction of its two geoms, so scaling the floor alone does nothing.
        model.geom_friction[:] *= self.friction

    def working(self, action_names: tuple[str, ...]) -> np.ndarray:
        """A mask of the actions that reach their actuator."""
        return np.array([name not in self.broken for name in action_names])
