"""The routed world model: fits both candidates, deploys one, and keeps it up to date."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mcwm_agents.config import MCWMConfig
from mcwm_agents.models.base import Prediction, WorldModel, state_rmse
from mcwm_agents.models.ensemble import Ensemble
from mcwm_agents.models.kept import KeptOutcomes
from mcwm_agents.models.proximity import proximity_weights
from mcwm_agents.models.residual import Residual
from mcwm_agents.models.routing import lowest_risk, risk, risk_scale, split_rows
from mcwm_agents.models.termination import TerminationHead
from mcwm_agents.phases import Phases
from mcwm_agents.streams import Streams
from mcwm_agents.transitions import Transitions

# Keeps ϱ finite when the residual is exact.
MIN_RMSE = 1e-12


class RoutedWorldModel:
    saved = (
        *("simulator", "direct", "residual", "termination"),
        *("selected", "risks", "rmse_ratio", "scale", "initial_holdout"),
    )

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: MCWMConfig,
        streams: Streams,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.config = config
        self._split_stream = streams["split"]
        sizes = obs_size, action_size
        self.simulator = Ensemble(*sizes, config.ensemble, streams["simulator model"], dtype).to(device)
        self.direct = Ensemble(*sizes, config.ensemble, streams["direct model"], dtype).to(device)
        self.residual = Residual(self.simulator, *sizes, config.residual, streams["residual model"]).to(
            device
        )
        self._simulated = KeptOutcomes(self.simulator)
        self.termination = None
        if config.termination == "learned":
            self.termination = TerminationHead(*sizes, config.termination_head, streams["termination"]).to(
                device
            )
        # The residual comes first, so that it wins a tie.
        self.candidates: dict[str, WorldModel] = {"residual": self.residual, "direct": self.direct}

        self.selected = ""
        self.risks: dict[str, float] = {}
        self.rmse_ratio = 0.0
        self.scale = torch.ones(obs_size + 1, device=device)
        self.initial_holdout = torch.zeros(0, dtype=torch.bool)

    def fit(self, simulated: Transitions, target: Transitions, phases: Phases) -> None:
        with phases.timed("simulator_fit"):
            held = self._periodic_holdout(torch.arange(len(simulated)))
            track = partial(phases.track, label="Fitting the simulator model")
            self.simulator.fit(simulated[~held], simulated[held], track)
        self._simulated = KeptOutcomes(self.simulator)
        with phases.timed("candidate_fits"):
            self.route(target, phases)

    def route(self, target: Transitions, phases: Phases) -> None:
        """Fit both candidates, whatever the route, and deploy one."""
        parts = split_rows(len(target), self.config.split, self._split_stream)
        fit, selection, calibration = (target[rows] for rows in parts)
        self.initial_holdout = torch.zeros(len(target), dtype=torch.bool).index_fill(0, parts[1], True)
        self.direct.fit(fit, selection, partial(phases.track, label="Fitting the direct model"))
        with phases.busy("Fitting the residual model"):
            self.residual.fit(fit, selection)
        if self.termination is not None:
            self.termination.refit(fit, selection)

        self.scale = risk_scale(fit)
        self.risks = {name: risk(model, calibration, self.scale) for name, model in self.candidates.items()}
        before, after = state_rmse(self.simulator, calibration), state_rmse(self.residual, calibration)
        self.rmse_ratio = before / max(after, MIN_RMSE)
        self.selected = lowest_risk(self.risks) if self.config.route == "auto" else self.config.route

    def refit(self, rows: Transitions, first_row: int) -> None:
        """Update the deployed model on consecutive target rows that start at the run's row `first_row`."""
        held = self._holdout(torch.arange(first_row, first_row + len(rows)))
        weighting = self.config.residual.weighted_refits
        if self.selected == "residual" and weighting is not None:
            rows = replace(rows, weight=proximity_weights(rows.obs, weighting))
        train, holdout = rows[~held], rows[held]
        if self.selected == "residual":
            simulated = self._simulated(rows, first_row)
            self.residual.refit(train, holdout, (simulated[~held], simulated[held]))
        else:
            self.candidates[self.selected].refit(train, holdout)
        if self.termination is not None:
            self.termination.refit(train, holdout)

    def _holdout(self, row_numbers: Tensor) -> Tensor:
        """A row keeps its side for the whole run: a warm model's old training rows would flatter it."""
        held = self._periodic_holdout(row_numbers)
        initial = row_numbers < len(self.initial_holdout)
        held[initial] = self.initial_holdout.cpu()[row_numbers[initial]]
        # A tiny window of initial rows may lie all on one side.
        return held if 0 < held.sum() < len(held) else self._periodic_holdout(row_numbers)

    def _periodic_holdout(self, row_numbers: Tensor) -> Tensor:
        return (row_numbers + 1) % self.config.refit.holdout_every == 0

    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        return self.candidates[self.selected].predict(obs, action, generator)

    def errors(self, rows: Transitions) -> dict[str, float]:
        """The deployed model's errors on `rows`."""
        errors = {
            "risk": risk(self, rows, self.scale),
            "state_rmse": state_rmse(self, rows),
        }
        if self.termination is not None:
            predicted, ended = self.termination(rows), rows.terminated.bool()
            errors["termination_error"] = (predicted != ended).float().mean().item()
            if ended.any():
                # Terminations are so rare that a head which finds none still has a low error.
                errors["termination_recall"] = predicted[ended].float().mean().item()
        return errors
