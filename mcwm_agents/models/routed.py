"""The routed world model: fits every candidate, and deploys the one of least calibration risk."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from mcwm_agents.config import RoutedModelConfig
from mcwm_agents.errors import InputError, unknown
from mcwm_agents.memory import require_memory
from mcwm_agents.models.base import CandidateFactory, state_rmse
from mcwm_agents.models.direct import DirectWorld
from mcwm_agents.models.ensemble import Ensemble
from mcwm_agents.models.kept import KeptOutcomes
from mcwm_agents.models.proximity import proximity_weights
from mcwm_agents.models.residual import DenseResidual, SparseResidual
from mcwm_agents.models.routing import lowest_risk, risk
from mcwm_agents.phases import Phases
from mcwm_agents.streams import Streams
from mcwm_agents.transitions import Transitions

# Keeps ϱ finite when the residual is exact.
MIN_RMSE = 1e-12

EQUATIONS_HEADER = """\
# The sparse part of the residual world model, as Python, in the environment's units:
#     next value of x = the simulator model's prediction + delta_x + a small network's remainder
# Largest terms come first. They describe this fit, and are not laws that other seeds will share.
# {status}
"""


class Router(DirectWorld):
    saved = (*DirectWorld.saved, "simulator", "residual", "others", "risks", "rmse_ratio", "residual_rmse")

    config: RoutedModelConfig

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: RoutedModelConfig,
        streams: Streams,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        others: Mapping[str, CandidateFactory] | None = None,
    ) -> None:
        super().__init__(obs_size, action_size, config, streams, device, dtype)
        self._sizes = sizes = obs_size, action_size
        self.simulator = Ensemble(*sizes, config.ensemble, streams["simulator model"], dtype).to(device)
        self._simulated = KeptOutcomes(self.simulator)
        kind = SparseResidual if config.residual.backend == "sparse" else DenseResidual
        self.residual = kind(self.simulator, *sizes, config.residual, streams["residual model"]).to(device)
        # The residual comes first, so that it wins a tie.
        self.candidates = {"residual": self.residual, "direct": self.direct}
        self.others = nn.ModuleDict()
        for name, factory in (others or {}).items():
            if name in ("auto", *self.candidates) or not name.isidentifier():
                raise InputError(f"a candidate cannot be named {name!r}: choose a new Python identifier")
            candidate = factory(*sizes, streams[f"candidate {name}"])
            methods = (hasattr(candidate, method) for method in ("fit", "refit", "predict"))
            if not (isinstance(candidate, nn.Module) and all(methods)):
                raise InputError(f"candidate {name!r} must be an nn.Module with fit, refit and predict")
            self.candidates[name] = self.others[f"_{name}"] = candidate.to(device)
        if config.route not in ("auto", *self.candidates):
            raise InputError(unknown("route", config.route, ("auto", *self.candidates)))

        self.risks: dict[str, float] = {}
        self.rmse_ratio = 0.0
        self.residual_rmse = 0.0

    def check_library(self, rows: int) -> None:
        """Say what the sparse library lacks, and refuse one too large for a fit on `rows` rows."""
        if not isinstance(self.residual, SparseResidual):
            return
        library = self.residual.sparse.library
        # At its peak a fit holds the features about twice.
        require_memory(
            f"a fit of {library.size:,} features on {rows:,} rows", rows, *self._sizes, 2 * library.size
        )
        if library.left_out:
            warnings.warn(
                f"the sparse library goes without {' and '.join(library.left_out)}: "
                f"its {library.full_size:,} features pass residual.max_features",
                stacklevel=2,
            )

    def fit(self, simulated: Transitions, target: Transitions, phases: Phases) -> None:
        with phases.timed("simulator_fit"):
            held = self._periodic_holdout(torch.arange(len(simulated)))
            track = partial(phases.track, label="Fitting the simulator model")
            self.simulator.fit(simulated[~held], simulated[held], track)
        self.fit_target(target, phases)

    def _choose(
        self, fit: Transitions, selection: Transitions, calibration: Transitions, phases: Phases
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
        if (weighting := self.config.residual.weighted_refits) is not None:
            rows = replace(rows, weight=proximity_weights(rows.obs, weighting))
        simulated = self._simulated(rows, first_row)
        self.residual.refit(rows[~held], rows[held], (simulated[~held], simulated[held]))
        return rows

    def equations(self, obs_names: Sequence[str], action_names: Sequence[str], last_fit: str) -> str:
        if not isinstance(self.residual, SparseResidual):
            raise InputError("the dense back end has no equations")
        if not self.selected:
            raise InputError("there are no equations until the models are fitted")
        if self.selected == "residual":
            status = f"This model is deployed, and was last fitted {last_fit}."
        else:
            status = f"The {self.selected} model is deployed, so this one stands as first fitted."
        lines = self.residual.sparse.equations(obs_names, action_names)
        return "\n".join([EQUATIONS_HEADER.format(status=status), *lines, ""])
