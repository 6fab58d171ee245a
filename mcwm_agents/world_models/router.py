"""The routed world model: fits every candidate, and deploys the one of least calibration risk."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.data.units import Units
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.base import CandidateFactory, state_rmse
from mcwm_agents.world_models.candidates import CandidateSet
from mcwm_agents.world_models.direct import DirectModelConfig, DirectWorld
from mcwm_agents.world_models.ensemble import Ensemble
from mcwm_agents.world_models.residual.config import ResidualConfig
from mcwm_agents.world_models.splits import lowest_risk, risk

# Keeps ϱ finite when the residual is exact.
MIN_RMSE = 1e-12


class RoutedModelConfig(DirectModelConfig):
    route: str = "auto"
    residual: ResidualConfig = ResidualConfig()


class Router(CandidateSet, DirectWorld):
    saved = (*DirectWorld.saved, "simulator", "residual", "others", "risks", "rmse_ratio", "residual_rmse")

    config: RoutedModelConfig
    simulator: Ensemble

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: RoutedModelConfig,
        streams: Streams,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        others: Mapping[str, CandidateFactory] | None = None,
        units: Units | None = None,
    ) -> None:
        super().__init__(obs_size, action_size, config, streams, device, dtype)
        sizes = obs_size, action_size
        self.simulator = Ensemble(*sizes, config.ensemble, streams["simulator model"], dtype).to(device)
        self._add_candidates(sizes, config.residual, config.route, others, streams, device, units)
        self.rmse_ratio = 0.0
        self.residual_rmse = 0.0

    def fit_simulator(self, simulated: Transitions, phases: PhaseTimer) -> None:
        with phases.timed("simulator_fit"):
            held = self._periodic_holdout(torch.arange(len(simulated)))
            track = partial(phases.track, label="Fitting the simulator model")
            self.simulator.fit(simulated[~held], simulated[held], track)

    def _choose(
        self, fit: Transitions, selection: Transitions, calibration: Transitions, phases: PhaseTimer
    ) -> str:
        """Every candidate is fitted, whatever the route."""
        for name, candidate in self.candidates.items():
            if candidate is not self.direct:
                with phases.busy(f"Fitting the {name} model"):
                    candidate.fit(fit, selection)
        self.risks = {name: risk(model, calibration, self.scale) for name, model in self.candidates.items()}
        self.residual_rmse = state_rmse(self.residual, calibration)
        self.rmse_ratio = state_rmse(self.simulator, calibration) / max(self.residual_rmse, MIN_RMSE)
        return lowest_risk(self.risks) if self.config.route == "auto" else self.config.route

    def _refit_deployed(self, rows: Transitions, first_row: int, held: Tensor) -> Transitions:
        if self.selected != "residual":
            return super()._refit_deployed(rows, first_row, held)
        return self._refit_residual(rows, first_row, ~held, held)
