"""Deploys the candidate world model with the lowest calibration risk."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.errors import InputError, TrainingError, unknown
from mcwm_agents.nn.normalisers import column_scale
from mcwm_agents.saving.state import restore_keys
from mcwm_agents.world_models.base import Candidate, ModelSpec, Prediction, Predictor, Replayer, mean_outcome
from mcwm_agents.world_models.external import AbsentCandidate, ExternalCandidate
from mcwm_agents.world_models.splits import PeriodicSplitter, RandomSplitter, Split


def risk_scale(fit_rows: Transitions) -> Tensor:
    """ς: the spread of each coordinate of z = [Δs; r], or 1 where that is constant."""
    scale = column_scale(joint(fit_rows.next_obs - fit_rows.obs, fit_rows.reward))
    # A clock's change varies by rounding alone, and would otherwise outweigh every other coordinate.
    size = joint(fit_rows.next_obs.abs().amax(0), fit_rows.reward.new_zeros(()))
    return scale.where(scale > torch.finfo(torch.float32).eps * size, 1.0)


def risk(model: Predictor, rows: Transitions, scale: Tensor) -> float:
    """The root mean square over rows and coordinates of (ẑ − z)/ς. The error in Δs is that in s'."""
    return _risk_of(mean_outcome(model, rows), rows, scale)


def _risk_of(outcome: Tensor, rows: Transitions, scale: Tensor) -> float:
    error = outcome - joint(rows.next_obs, rows.reward)
    return (error.double() / scale).square().mean().sqrt().item()


def lowest_risk(risks: Mapping[str, float]) -> str:
    """The candidate of least risk. A tie goes to the one listed first."""
    finite = [name for name, value in risks.items() if math.isfinite(value)]
    if not finite:
        raise TrainingError(f"no world model has a finite calibration risk: {dict(risks)}")
    return min(finite, key=risks.__getitem__)


class Router:
    """Holds any number of candidates, and predicts with the deployed one. An agent says when to route."""

    state_keys = ("candidates", "splitter", "selected", "scale", "risks", "rounds")

    def __init__(
        self, candidates: dict[str, Any], splitter: RandomSplitter | PeriodicSplitter, spec: ModelSpec
    ) -> None:
        self.candidates, self.splitter, self._timer = candidates, splitter, spec.timer
        self.scale = torch.ones(spec.obs_size + 1, device=spec.device)
        self.reset()

    def reset(self) -> None:
        """Forget the routing, so that the next one fits every candidate as for a new target."""
        # Empty until the first routing.
        self.selected = ""
        self.risks: dict[str, float] = {}
        self.rounds: list[dict[str, Any]] = []

    def require_code(self) -> None:
        if absent := [name for name, model in self.candidates.items() if isinstance(model, AbsentCandidate)]:
            raise InputError(
                f"this agent was saved with the candidates {absent}: pass `candidates` to `load`"
            )

    def check_route(self, route: str) -> None:
        if route not in ("auto", *self.candidates):
            raise InputError(unknown("route", route, ("auto", *self.candidates)))

    def route(self, rows: Transitions, first_row: int, route: str = "auto") -> Split:
        """Fit every candidate, and judge each on the calibration rows that are new since the last routing."""
        split = self.splitter.for_routing(rows, first_row)
        with self._timer.timed("candidate_fits"):
            for name, model in self.candidates.items():
                with self._timer.busy(f"Fitting the {name} model"):
                    if self.selected and not isinstance(model, Replayer):
                        model.refit(split, outdated=name != self.selected)
                    else:
                        model.fit(split)
            index, judged = split.calibration_index, self.rounds[-1]["target_rows"] if self.rounds else 0
            index = index[first_row + index >= judged]
            self.scale = risk_scale(split.train)
            self.risks = self._judged(split, index, rows[index])
        self.selected = lowest_risk(self.risks) if route == "auto" else route
        self.rounds.append(
            {"target_rows": first_row + len(rows), "selected": self.selected, **self.named_risks()}
        )
        return split

    def _judged(self, split: Split, index: Tensor, calibration: Transitions) -> dict[str, float]:
        replayers = {name: model for name, model in self.candidates.items() if isinstance(model, Replayer)}
        outcomes = {
            name: mean_outcome(model, calibration)
            for name, model in self.candidates.items()
            if name not in replayers
        }
        risks = {name: _risk_of(outcome, calibration, self.scale) for name, outcome in outcomes.items()}
        for name, model in replayers.items():
            best = min(outcomes, key=lambda own: (not math.isfinite(risks[own]), risks[own]))
            risks[name] = _risk_of(model.replayed(split, index, outcomes[best]), calibration, self.scale)
        return risks

    def refit(self, rows: Transitions, first_row: int) -> Split:
        """Update the deployed candidate alone."""
        deployed: Candidate = self.candidates[self.selected]
        return deployed.refit(self.splitter.for_refit(rows, first_row))

    @torch.no_grad()
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        return self.candidates[self.selected].predict(obs, action, generator)

    def named_risks(self) -> dict[str, float]:
        return {f"{name}_risk": risk for name, risk in sorted(self.risks.items())}

    def describe(self, route: str) -> dict[str, Any]:
        return {"selected": self.selected, "forced": route != "auto", **self.named_risks()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The user's candidates may be left out to predict with the policy, or added before any routing."""
        stored = state["candidates"]
        given = [name for name, model in self.candidates.items() if isinstance(model, ExternalCandidate)]
        left_out, added = stored.keys() - self.candidates.keys(), set(given) - stored.keys()
        if given and (left_out or (added and state["selected"])):
            before = sorted(left_out | stored.keys() & given)
            raise InputError(f"candidates cannot change from {before} to {sorted(given)}")
        self.candidates |= {name: AbsentCandidate() for name in stored if name in left_out}
        restore_keys(self, state | {"candidates": dict.fromkeys(added) | stored}, "router")
