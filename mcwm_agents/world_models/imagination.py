"""One-step rollouts in the world model, screened and weighted, and the buffer that holds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.data.units import Units
from mcwm_agents.interaction.rules import ARGUMENTS, Rules
from mcwm_agents.world_models.base import Predictor
from mcwm_agents.world_models.confidence import Confidence

RowTest = Callable[[Transitions], Tensor]
OUTCOMES = ("non_finite", "implausible", "low_weight", "kept")


@dataclass(frozen=True)
class RowTests:
    """What labels and screens imagined rows. Without a test, a row goes on, and is plausible and safe."""

    # This one may give a probability.
    terminated: RowTest | None = None
    violation: RowTest | None = None
    plausible: RowTest | None = None
    # A row whose weight is no higher is dropped.
    min_weight: float = 0.0

    @classmethod
    def of(cls, rules: Rules, units: Units, terminated: RowTest | None, min_weight: float = 0.0) -> Self:
        """`terminated`, if it is given, takes the place of the rule."""
        ended = terminated or _row_test(rules, "terminated", units)
        return cls(
            ended, _row_test(rules, "violation", units), _row_test(rules, "plausible", units), min_weight
        )


def _row_test(rules: Rules, name: str, units: Units) -> RowTest | None:
    """The task's NumPy rule of that name as a test of rows in the agent's units, or None if it has none."""
    rule = getattr(rules, name)

    def test(rows: Transitions) -> Tensor:
        rows = units.rows_out(rows)
        verdict = rule(*(getattr(rows, column).cpu().numpy().copy() for column in ARGUMENTS[name]))
        return torch.as_tensor(verdict, device=rows.obs.device).bool()

    return None if rule is None else test


class Imagination:
    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator
        self.rows: Transitions | None = None
        self.totals = dict.fromkeys(OUTCOMES, 0)

    def keep_latest(self, count: int) -> None:
        self.rows = self.rows[-count:] if self.rows and count else None

    def draw(self, count: int, generator: torch.Generator, min_rows: int = 1) -> Transitions | None:
        return None if self.rows is None or len(self.rows) < min_rows else self.rows.sample(count, generator)

    def describe(self) -> dict[str, Any]:
        return {"imagined_rows": dict(self.totals), **rates(self.totals)}

    def roll_out(
        self,
        obs: Tensor,
        act: Callable[[Tensor, torch.Generator], Tensor],
        model: Predictor,
        tests: RowTests,
        confidence: Confidence | None = None,
    ) -> dict[str, float]:
        """Step once from each of `obs`, store the rows worth keeping, and say what became of them all."""
        action = act(obs, self.generator)
        next_obs, reward, spread = model.predict(obs, action, self.generator)
        rows = Transitions.of(obs, action, reward, next_obs, device=obs.device)
        if confidence is not None:
            rows = replace(rows, weight=confidence.weights(obs, action, spread))

        finite = rows[joint(next_obs, reward).isfinite().all(-1) & rows.weight.isfinite()]
        plausible = finite if tests.plausible is None else finite[tests.plausible(finite)]
        kept = plausible[plausible.weight > tests.min_weight]
        if len(kept):
            if tests.terminated is not None:
                kept = replace(kept, terminated=tests.terminated(kept).float())
            if tests.violation is not None:
                kept = replace(kept, violation=tests.violation(kept).float())
            self.rows = kept if self.rows is None else Transitions.join(self.rows, kept)

        dropped = len(rows) - len(finite), len(finite) - len(plausible), len(plausible) - len(kept)
        counts = dict(zip(OUTCOMES, (*dropped, len(kept)), strict=True))
        self.totals = {outcome: self.totals[outcome] + counts[outcome] for outcome in OUTCOMES}
        return rates(counts) | ({"weight_mean": finite.weight.mean().item()} if len(finite) else {})

    def state_dict(self) -> dict[str, Any]:
        return {"rows": None if self.rows is None else vars(self.rows), "totals": self.totals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = None if state["rows"] is None else Transitions(**state["rows"])
        self.totals = state["totals"]


def rates(counts: dict[str, int]) -> dict[str, float]:
    """Shares of all imagined rows. The rejection rate is the predicates' alone, among finite rows."""
    total = sum(counts.values())
    if total == 0:
        return {}
    shares = {f"{outcome}_rate": counts[outcome] / total for outcome in ("non_finite", "low_weight", "kept")}
    finite = total - counts["non_finite"]
    return shares | ({"rejection_rate": counts["implausible"] / finite} if finite else {})
