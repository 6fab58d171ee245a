"""The candidates that both routers add to their own ensembles: the residual, and the user's."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.data.units import Units
from mcwm_agents.errors import InputError, unknown
from mcwm_agents.memory import require_memory
from mcwm_agents.streams import Streams
from mcwm_agents.world_models.base import CandidateFactory, Predictor
from mcwm_agents.world_models.external import ExternalCandidate
from mcwm_agents.world_models.residual.cache import PredictionCache
from mcwm_agents.world_models.residual.config import ResidualConfig
from mcwm_agents.world_models.residual.model import DenseResidual, SparseResidual
from mcwm_agents.world_models.residual.proximity import proximity_weights

EQUATIONS_HEADER = """\
# The sparse part of the residual world model, as Python, in the environment's units:
#     next value of x = the simulator model's prediction + delta_x + a small network's remainder
# Largest terms come first. They describe this fit, and are not laws that other seeds will share.
# {status}
"""


def check_stored_candidates(state: Mapping[str, Any], given: Mapping[str, CandidateFactory]) -> None:
    """Refuses other candidates than those that a saved router has weights or risks of."""
    stored = {key.partition(".")[0][1:] for key in state["others"]}
    stored |= state["risks"].keys() - {"direct", "residual", "tuned"}
    if given.keys() != stored and (stored or state["selected"]):
        raise InputError(f"candidates cannot change from {sorted(stored)} to {sorted(given)}")


class CandidateSet:
    simulator: Predictor
    candidates: dict[str, Any]
    selected: str
    _idle_residual = "as first fitted"

    def _add_candidates(
        self,
        sizes: tuple[int, int],
        config: ResidualConfig,
        route: str,
        others: Mapping[str, CandidateFactory] | None,
        streams: Streams,
        device: torch.device | str,
        units: Units | None,
    ) -> None:
        self._sizes = sizes
        self._units = units = units or Units(sizes[0], -np.ones(sizes[1]), np.ones(sizes[1]))
        self._simulated = PredictionCache(self.simulator)
        kind = SparseResidual if config.backend == "sparse" else DenseResidual
        self.residual = kind(self.simulator, *sizes, config, streams["residual model"], units.scaled).to(
            device
        )
        # The residual comes first, so that it wins a tie.
        self.candidates = {"residual": self.residual, **self.candidates}
        self.others = nn.ModuleDict()
        for name, factory in (others or {}).items():
            if name in ("auto", *self.candidates) or not name.isidentifier():
                raise InputError(f"a candidate cannot be named {name!r}: choose a new Python identifier")
            candidate = factory(*sizes, streams[f"candidate {name}"])
            methods = (hasattr(candidate, method) for method in ("fit", "refit", "predict"))
            if not (isinstance(candidate, nn.Module) and all(methods)):
                raise InputError(f"candidate {name!r} must be an nn.Module with fit, refit and predict")
            self.others[f"_{name}"] = candidate.to(device)
            self.candidates[name] = ExternalCandidate(candidate, units)
        if route not in ("auto", *self.candidates):
            raise InputError(unknown("route", route, ("auto", *self.candidates)))

        self.risks: dict[str, float] = {}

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

    def _refit_residual(self, rows: Transitions, first_row: int, train: Tensor, held: Tensor) -> Transitions:
        """Returns the rows with the weights that it gave them."""
        if (weighting := self.residual.config.weighted_refits) is not None:
            rows = replace(rows, weight=proximity_weights(rows.obs, weighting))
        simulated = self._simulated(rows, first_row)
        self.residual.refit(rows[train], rows[held], (simulated[train], simulated[held]))
        return rows

    def named_risks(self) -> dict[str, float]:
        return {f"{name}_risk": risk for name, risk in sorted(self.risks.items())}

    def equations(self, obs_names: Sequence[str], action_names: Sequence[str], last_fit: str) -> str:
        if not isinstance(self.residual, SparseResidual):
            raise InputError("the dense back end has no equations")
        if not self.selected:
            raise InputError("there are no equations until the models are fitted")
        if self.selected == "residual":
            status = f"This model is deployed, and was last fitted {last_fit}."
        else:
            status = f"The {self.selected} model is deployed, so this one stands {self._idle_residual}."
        lines = self.residual.equations(obs_names, action_names, self._units)
        return "\n".join([EQUATIONS_HEADER.format(status=status), *lines, ""])
