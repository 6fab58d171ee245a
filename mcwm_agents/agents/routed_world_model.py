"""The routed world model on its own, for NumPy data and without an agent."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.logs.sources import DataSource, load_transitions
from mcwm_agents.data.transitions import joint
from mcwm_agents.data.units import StandardUnits, Units, make_units
from mcwm_agents.errors import InputError
from mcwm_agents.memory import require_networks
from mcwm_agents.nn.precision import Precision, require_supported, resolve_precision
from mcwm_agents.schema import leaves, parse
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.base import CandidateFactory, ModelSpec
from mcwm_agents.world_models.candidates import (
    DirectModelConfig,
    RoutingConfig,
    paper_ensemble,
    residual_equations,
    routed_candidates,
)
from mcwm_agents.world_models.router import Router
from mcwm_agents.world_models.splits import RandomSplitter


class _Config(RoutingConfig, DirectModelConfig):
    precision: Precision = "auto"
    scaling: bool = True


# These belong to an agent's loop, and would do nothing here.
_UNUSED = ("termination", "termination_head", "refit.every", "refit.max_rows")


class RoutedWorldModel:
    """Fits a corrected simulator and a direct model, and predicts with the one of lower calibration risk.

    :param candidates: factories of further models to route among, by name.
    :param settings: `route`, `precision`, `scaling`, and the sections `split`, `ensemble` and `residual`.
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        device: torch.device | str = "cpu",
        candidates: Mapping[str, CandidateFactory] | None = None,
        **settings: Any,
    ) -> None:
        if unused := [name for name, _ in leaves(settings) if name.startswith(_UNUSED)]:
            raise InputError(f"RoutedWorldModel does not use {unused[0]}: leave it out")
        self._config = parse(_Config, settings)
        require_supported(device)
        self._seed, self._device, self._candidates = seed, torch.device(device), candidates
        self._fitted: Router | None = None
        self._sizes = 0, 0

    def fit(
        self, sim_data: DataSource, target_data: DataSource, progress_bar: bool = False, trusted: bool = False
    ) -> Self:
        """Start afresh on two sets of logged transitions, in any form that an agent takes."""
        config, device = self._config, self._device
        row_type = (StandardUnits if config.scaling else Units).dtype
        simulated = load_transitions(sim_data, "sim_data", device, row_type, Expected(trusted=trusted)).rows
        target = load_transitions(
            target_data, "target_data", device, row_type, Expected(trusted=trusted)
        ).rows
        sim_sizes, sizes = ((rows.obs.shape[1], rows.action.shape[1]) for rows in (simulated, target))
        if sim_sizes != sizes:
            raise InputError(
                f"sim_data has {sim_sizes} observation and action values, but target_data {sizes}"
            )
        config.refit.require_holdout("the rows of sim_data", len(simulated))
        config.split.sizes(len(target))
        require_networks(config.model_dump(), *sizes)

        dtype = resolve_precision(config.precision, device)
        actions = torch.cat([simulated.action, target.action]).cpu().numpy()
        units = make_units(config.scaling, sizes[0], actions.min(0), actions.max(0)).to(device)
        units.fit(target)
        units.cover(simulated)
        spec = ModelSpec(*sizes, units, Streams(self._seed), PhaseTimer(progress_bar), device, dtype)
        sim_model, direct = (paper_ensemble(name, config.ensemble, spec) for name in ("simulator", "direct"))
        candidates = routed_candidates(sim_model, config.residual, {"direct": direct}, self._candidates, spec)
        period = config.refit.holdout_every
        router = Router(candidates, RandomSplitter(config.split, period, spec.streams["split"]), spec)
        router.check_route(config.route)
        router.candidates["residual"].check_size(len(target))
        sim_model.fit_simulator(units.rows_in(simulated), period, spec.timer)
        router.route(units.rows_in(target), 0, config.route)
        self._fitted, self._sizes, self._units = router, sizes, units
        return self

    @property
    def _router(self) -> Router:
        if self._fitted is None:
            raise InputError("the world model is not fitted: call `fit` first")
        return self._fitted

    @property
    def selected(self) -> str:
        """The deployed candidate's name."""
        return self._router.selected

    @property
    def risks(self) -> dict[str, float]:
        """Each candidate's calibration risk."""
        return dict(self._router.risks)

    def predict(self, obs: ArrayLike, action: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The mean next observation and reward, for one row or a batch."""
        router, units = self._router, self._units
        states, actions = (
            torch.tensor(np.array(part, dtype=float), dtype=units.dtype, device=self._device)
            for part in (obs, action)
        )
        batch = states.shape[:-1]
        if (states.shape, actions.shape) != tuple((*batch, size) for size in self._sizes):
            raise InputError(
                f"expected rows of {self._sizes[0]} observation and {self._sizes[1]} action values, "
                f"got shapes {tuple(states.shape)} and {tuple(actions.shape)}"
            )
        start = states.reshape(-1, self._sizes[0])
        scaled = units.obs_in(start)
        next_obs, reward, _ = router.predict(scaled, units.action_in(actions.reshape(-1, self._sizes[1])))
        # As a change, so that a coordinate which was constant in the data keeps the value that it is given.
        change = units.change_out(joint(next_obs - scaled, reward))
        next_obs, reward = (start + change[:, :-1]).reshape(states.shape), change[:, -1].reshape(batch)
        return next_obs.cpu().numpy(), reward.cpu().numpy()

    def equations(
        self, obs_names: Sequence[str] | None = None, action_names: Sequence[str] | None = None
    ) -> str:
        """The residual candidate's sparse correction, as Python in the data's units."""
        router = self._router
        obs_names = [f"obs_{i}" for i in range(self._sizes[0])] if obs_names is None else obs_names
        action_names = [f"act_{i}" for i in range(self._sizes[1])] if action_names is None else action_names
        if (len(obs_names), len(action_names)) != self._sizes:
            raise InputError(f"expected {self._sizes[0]} observation names and {self._sizes[1]} action names")
        return residual_equations(router, self._units, (obs_names, action_names), "at the routing decision")
