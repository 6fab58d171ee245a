"""The validation curve, and the restoration of an earlier actor from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from torch import Tensor, nn

from mcwm_agents.interaction.config import UNENDING_STEPS, ProtocolConfig, RestorationConfig
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.interaction.wrappers import time_limit
from mcwm_agents.nn.optimiser import copy_weights
from mcwm_agents.timing import PhaseTimer


def checkpoint_to_restore(curve: Sequence[Mapping[str, Any]], rule: RestorationConfig) -> int | None:
    """The best of the safest checkpoints that beat the last one, once violations are charged for."""
    last = curve[-1]
    price = rule.steps_per_violation * abs(last["return_mean"]) / last["length_mean"]
    violations = [point["violations_mean"] or 0 for point in curve]
    scores = [point["return_mean"] - price * count for point, count in zip(curve, violations, strict=True)]

    def beats_last(index: int) -> bool:
        if violations[index] < violations[-1] - rule.max_extra_violations:
            return scores[index] >= scores[-1]
        return scores[index] > scores[-1] + rule.min_gain * abs(last["return_mean"])

    better = list(filter(beats_last, range(len(curve))))
    most = min(violations[index] for index in (*better, -1)) + rule.max_extra_violations
    return max((index for index in better if violations[index] <= most), key=scores.__getitem__, default=None)


class Validator:
    """Plays the validation rounds and counts their steps. The count stays if validation is switched off."""

    state_keys = (
        *("curve", "actors", "steps", "restored_from", "trusted_from"),
        *("first_step", "round_steps", "paced_from", "cuts_episodes", "zero_shot"),
    )
    state_defaults: ClassVar = {"zero_shot": None}

    def __init__(self, config: ProtocolConfig) -> None:
        self.config = config
        self.curve: list[dict[str, Any]] = []
        self.actors: dict[int, dict[str, Tensor]] = {}
        self.steps = 0
        # The round before the first target step. It is kept off the curve, so it is never restored from.
        self.zero_shot: dict[str, Any] | None = None
        # The online step of the actor that was put back, or 0.
        self.restored_from = 0
        # The points of the curve before this one may no longer hold.
        self.trusted_from = 0
        # The online step at which the curve begins.
        self.first_step = 0
        # What the last round cost, and whether it cut episodes that might have gone on for ever.
        self.round_steps = 0
        self.cuts_episodes = False
        # The online step and the validation steps when the first schedule was extended, if it has been.
        self.paced_from: tuple[int, ...] = ()

    def extend(self, online_step: int) -> None:
        """A later `learn` has moved the horizon. From now on, validation may not outspend training."""
        self.paced_from = self.paced_from or (online_step, self.steps)
        # Between two calls, anything may have happened to the target.
        self.mark_stale()

    def mark_stale(self) -> None:
        """The scores so far may no longer hold, so their actors are played again before one is restored."""
        self.trusted_from = len(self.curve)

    def forget(self, online_step: int) -> None:
        self.curve, self.actors, self.zero_shot = [], {}, None
        self.restored_from = self.trusted_from = 0
        self.first_step = max(online_step, 0)

    def due(self, online_step: int, horizon: int) -> bool:
        """Whether one of the evenly spaced checkpoints has passed, and a round is within the budget."""
        if self.config.validation is None:
            return False
        last = self.curve[-1]["online_step"] if self.curve else self.first_step
        span, checkpoints = max(horizon - self.first_step, 1), self.config.validation.checkpoints
        passed, before = ((step - self.first_step) * checkpoints // span for step in (online_step, last))
        return passed > before and self._affords(online_step, final=online_step >= horizon)

    def _affords(self, online_step: int, final: bool) -> bool:
        if not self.paced_from:
            return final or not self.cuts_episodes or online_step - self.steps >= self.round_steps
        trained, played = online_step - self.paced_from[0], self.steps - self.paced_from[1]
        # An earlier round leaves enough for the final one, on which restoration depends.
        return (final and not self.curve) or trained - played >= self.round_steps * (1 if final else 2)

    def play(
        self,
        act: Callable[[np.ndarray], np.ndarray],
        env: gym.Env,
        violated: ViolationSignal,
        longest_episode: int,
        timer: PhaseTimer,
    ) -> dict[str, Any]:
        """One round's means. `longest_episode` is the longest that has ended in training."""
        config = self.config.validation
        assert config is not None
        before, limit = self.steps, config.max_steps or max(longest_episode, UNENDING_STEPS)

        def count(*_: object) -> None:
            # Step by step, so that those before a failure count too.
            self.steps += 1

        with timer.timed("validation"):
            result = evaluate(act, env, timer.track(config.seeds, "Validating"), violated, limit, count)
        lengths = [episode["length"] for episode in result.pop("episodes")]
        guessed = config.max_steps is None and time_limit(env) is None and limit > longest_episode
        self.round_steps, self.cuts_episodes = self.steps - before, guessed and limit in lengths
        return result

    def record(
        self,
        means: Mapping[str, Any],
        online_step: int,
        train_steps: int,
        train_violations: int | None,
        actor: nn.Module | None,
    ) -> None:
        """Add a point to the curve. With `actor`, its weights are kept for restoration."""
        if actor is not None:
            self.actors[len(self.curve)] = copy_weights(actor)
        spent = {"target_access": train_steps + self.steps, "train_violations": train_violations}
        self.curve.append({"online_step": online_step, **spent, **means})

    def restore(
        self, actor: nn.Module, rule: RestorationConfig | None, play: Callable[[], Mapping[str, Any]]
    ) -> None:
        """Put the best actor back. `play` gives a round's means for whatever weights `actor` then has."""
        self.restored_from = 0
        if rule is None:
            return
        points: dict[int, Mapping[str, Any]] = {index: self.curve[index] for index in self.actors}
        index = self._best(points, rule)
        if index is not None and index < self.trusted_from:
            last = copy_weights(actor)
            actor.load_state_dict(self.actors[index])
            try:
                points = {index: play()} | {k: point for k, point in points.items() if k >= self.trusted_from}
            finally:
                actor.load_state_dict(last)
            index = self._best(points, rule)
            self.actors = {k: self.actors[k] for k in points if k >= self.trusted_from or k == index}
        if index is not None:
            actor.load_state_dict(self.actors[index])
            self.restored_from = self.curve[index]["online_step"]

    def _best(self, points: Mapping[int, Mapping[str, Any]], rule: RestorationConfig) -> int | None:
        place = checkpoint_to_restore([*points.values(), self.curve[-1]], rule)
        return None if place is None else list(points)[place]
