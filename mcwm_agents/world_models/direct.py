"""A deployed world model's life: the first fit, refits on a steady holdout, and its error on new rows."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.schema import Section
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.base import Prediction, WorldModel, state_rmse
from mcwm_agents.world_models.ensemble import Ensemble, EnsembleConfig
from mcwm_agents.world_models.splits import RefitConfig, SplitConfig, risk, risk_scale, split_rows
from mcwm_agents.world_models.termination import TerminationHead, TerminationHeadConfig


class DirectModelConfig(Section):
    termination: Literal["learned", "rule"] = "learned"
    split: SplitConfig = SplitConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    termination_head: TerminationHeadConfig = TerminationHeadConfig()
    refit: RefitConfig = RefitConfig()


class DirectWorld:
    """The direct ensemble with a termination head. `Router` adds the other candidates."""

    saved: tuple[str, ...] = ("direct", "termination", "selected", "scale", "initial_holdout")

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: DirectModelConfig,
        streams: Streams,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.config = config
        self._split_stream = streams["split"]
        sizes = obs_size, action_size
        self.direct = Ensemble(*sizes, config.ensemble, streams["direct model"], dtype).to(device)
        self.termination = None
        if config.termination == "learned":
            head = TerminationHead(*sizes, config.termination_head, streams["termination"])
            self.termination = head.to(device)
        self.candidates: dict[str, WorldModel] = {"direct": self.direct}
        # Empty until the first fit is over.
        self.selected = ""
        self.scale = torch.ones(obs_size + 1, device=device)
        self.initial_holdout = torch.zeros(0, dtype=torch.bool)

    def fit_target(self, target: Transitions, phases: PhaseTimer) -> None:
        with phases.timed("candidate_fits"):
            parts = split_rows(len(target), self.config.split, self._split_stream)
            fit, selection, calibration = (target[rows] for rows in parts)
            self.initial_holdout = torch.zeros(len(target), dtype=torch.bool).index_fill(0, parts[1], True)
            self.scale = risk_scale(fit)
            self.direct.fit(fit, selection, partial(phases.track, label="Fitting the direct model"))
            if self.termination is not None:
                self.termination.refit(fit, selection)
            self.selected = self._choose(fit, selection, calibration, phases)

    def _choose(
        self, fit: Transitions, selection: Transitions, calibration: Transitions, phases: PhaseTimer
    ) -> str:
        return "direct"

    def refit(self, rows: Transitions, first_row: int) -> None:
        """Update the deployed model on consecutive target rows that start at the run's row `first_row`."""
        held = self._holdout(torch.arange(first_row, first_row + len(rows)))
        rows = self._refit_deployed(rows, first_row, held)
        if self.termination is not None:
            self.termination.refit(rows[~held], rows[held])

    def _refit_deployed(self, rows: Transitions, first_row: int, held: Tensor) -> Transitions:
        """Returns the rows with the weights that the model gave them."""
        self.candidates[self.selected].refit(rows[~held], rows[held])
        return rows

    def _holdout(self, row_numbers: Tensor) -> Tensor:
        """A row keeps its side for the whole run: a warm model's old training rows would flatter it."""
        held = self._periodic_holdout(row_numbers)
        initial = row_numbers < len(self.initial_holdout)
        held[initial] = self.initial_holdout.cpu()[row_numbers[initial]]
        # A tiny window of initial rows may lie all on one side.
        return held if 0 < held.sum() < len(held) else self._periodic_holdout(row_numbers)

    def _periodic_holdout(self, row_numbers: Tensor) -> Tensor:
        return (row_numbers + 1) % self.config.refit.holdout_every == 0

    @torch.no_grad()
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        return Prediction(*self.candidates[self.selected].predict(obs, action, generator))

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
