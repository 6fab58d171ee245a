"""The validation curve, and the restoration of an earlier actor from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor, nn

from mcwm_agents.config import RestorationConfig, ValidationConfig
from mcwm_agents.episodes import evaluate, steps_taken
from mcwm_agents.networks import copy_weights
from mcwm_agents.phases import Phases
from mcwm_agents.violations import ViolationSignal


def checkpoint_to_restore(curve: Sequence[Mapping[str, Any]], rule: RestorationConfig) -> int | None:
    """The best checkpoint that clearly beats the last one without many more violations."""
    last = curve[-1]
    least_return = last["return_mean"] + rule.min_gain * abs(last["return_mean"])
    most_violations = (last["violations_mean"] or 0) + rule.max_extra_violations
    eligible = [
        index
        for index, point in enumerate(curve)
        if point["return_mean"] > least_return and (point["violations_mean"] or 0) <= most_violations
    ]
    return max(eligible, key=lambda index: curve[index]["return_mean"], default=None)


class Validator:
    saved = ("curve", "actors", "steps", "restored_from")

    def __init__(self, config: ValidationConfig, restoration: RestorationConfig | None) -> None:
        self.config = config
        self.restoration = restoration
        self.curve: list[dict[str, Any]] = []
        self.actors: dict[int, dict[str, Tensor]] = {}
        self.steps = 0
        # The online step of the actor that was put back, or 0.
        self.restored_from = 0

    def due(self, online_step: int, horizon: int) -> bool:
        """Whether one of the evenly spaced checkpoints has been passed since the last validation."""
        last = self.curve[-1]["online_step"] if self.curve else 0
        checkpoints = self.config.checkpoints
        return online_step * checkpoints // horizon > last * checkpoints // horizon

    def play(
        self, act: Callable[[np.ndarray], np.ndarray], env: gym.Env, violated: ViolationSignal, phases: Phases
    ) -> dict[str, Any]:
        with phases.timed("validation"):
            seeds = phases.track(self.config.seeds, "Validating")
            return evaluate(act, env, seeds, violated, self.config.max_steps)

    def record(self, result: Mapping[str, Any], actor: nn.Module, online_step: int, train_steps: int) -> None:
        self.steps += steps_taken(result)
        if self.restoration is not None:
            self.actors[len(self.curve)] = copy_weights(actor)
        means = {name: value for name, value in result.items() if name != "episodes"}
        self.curve.append({"online_step": online_step, "target_access": train_steps + self.steps, **means})

    def restore(self, actor: nn.Module) -> None:
        index = None if self.restoration is None else checkpoint_to_restore(self.curve, self.restoration)
        self.restored_from = 0
        if index in self.actors:
            actor.load_state_dict(self.actors[index])
            self.restored_from = self.curve[index]["online_step"]
