"""The world model of MCWMPlus: the simulator's ensemble at first, then a route that is chosen repeatedly."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mcwm_agents.agents.mcwm_plus.config import MCWMPlusConfig
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.data.units import Units
from mcwm_agents.streams import Streams
from mcwm_agents.world_models.base import CandidateFactory, Prediction, Predictor
from mcwm_agents.world_models.candidates import CandidateSet
from mcwm_agents.world_models.splits import lowest_risk, risk, risk_scale
from mcwm_agents.world_models.stepped import SteppedEnsemble
from mcwm_agents.world_models.termination import TerminationHead


class Rerouter(CandidateSet):
    """A row's number fixes its part for the whole run, so no candidate ever trains on a calibration row."""

    saved = (
        "simulator",
        "tuned",
        "direct",
        "residual",
        "others",
        "termination",
        "selected",
        "risks",
        "rounds",
    )
    _idle_residual = "as it was at the last routing"

    simulator: SteppedEnsemble

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: MCWMPlusConfig,
        streams: Streams,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        others: Mapping[str, CandidateFactory] | None = None,
        units: Units | None = None,
    ) -> None:
        self.config, sizes = config, (obs_size, action_size)
        self.simulator, self.tuned, self.direct = (
            SteppedEnsemble(*sizes, config.ensemble, streams[f"{name} model"], device, dtype)
            for name in ("simulator", "tuned", "direct")
        )
        self.termination = TerminationHead(*sizes, config.termination_head, streams["termination"]).to(device)
        self.candidates = {"tuned": self.tuned, "direct": self.direct}
        self._add_candidates(sizes, config.residual, config.route, others, streams, device, units)
        # Empty until the target's first rows are in.
        self.selected = ""
        self.rounds: list[dict[str, Any]] = []

    @property
    def deployed(self) -> Predictor:
        return self.candidates[self.selected] if self.selected else self.simulator

    @torch.no_grad()
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        return Prediction(*self.deployed.predict(obs, action, generator))

    def learn_simulator(self, rows: Transitions, first: bool) -> None:
        if first:
            self.simulator.fit_scales(rows)
        self.simulator.learn(rows, self._steps(long=first))

    def routes_at(self, row_count: int) -> bool:
        if not self.rounds:
            return True
        growth = math.inf if self.config.rerouting is None else self.config.rerouting.growth
        if self.config.route not in ("auto", self.selected):
            # The route was forced when the agent was loaded.
            growth = 1
        last = self.rounds[-1]["target_rows"]
        return row_count >= max(last * growth, last + self.config.refit.holdout_every)

    def forget_target(self) -> None:
        self.selected, self.risks, self.rounds = "", {}, []

    def learn_target(self, rows: Transitions, first_row: int) -> None:
        """Update the deployed model on consecutive rows that start at the target's row `first_row`."""
        self._train(self.selected, rows, first_row, long=False)

    def route(self, rows: Transitions, first_row: int) -> None:
        """Bring every candidate up to date, and judge them on the calibration rows since the last round."""
        train, _, calibration = self._parts(rows, first_row)
        if not self.rounds:
            self.tuned.load_state_dict(self.simulator.state_dict())
            self.direct.fit_scales(rows[train])
        for name in self.candidates:
            self._train(name, rows, first_row, long=name != self.selected)
        if self.rounds:
            calibration[: max(self.rounds[-1]["target_rows"] - first_row, 0)] = False
        scale = risk_scale(rows[train])
        self.risks = {name: risk(model, rows[calibration], scale) for name, model in self.candidates.items()}
        self.selected = lowest_risk(self.risks) if self.config.route == "auto" else self.config.route
        self.rounds.append(
            {"target_rows": first_row + len(rows), "selected": self.selected, **self.named_risks()}
        )

    def learn_termination(self, rows: Transitions, first_row: int) -> None:
        _, held, _ = self._parts(rows, first_row)
        self.termination.refit(rows[~held], rows[held])

    def _train(self, name: str, rows: Transitions, first_row: int, long: bool) -> None:
        train, held, calibration = self._parts(rows, first_row)
        model = self.candidates[name]
        if isinstance(model, SteppedEnsemble):
            model.learn(rows[~calibration], self._steps(long))
        elif not self.rounds:
            model.fit(rows[train], rows[held])
        elif model is self.residual:
            self._refit_residual(rows, first_row, train, held)
        else:
            model.refit(rows[train], rows[held])

    def _steps(self, long: bool) -> int:
        return self.config.ensemble.first_steps if long else self.config.ensemble.refit_steps

    def _parts(self, rows: Transitions, first_row: int) -> tuple[Tensor, Tensor, Tensor]:
        """Masks of the rows to train on, to stop early on, and to route by."""
        period = self.config.refit.holdout_every
        place = torch.arange(first_row, first_row + len(rows)) % period
        held, calibration = place == (period - 1) // 2, place == period - 1
        return ~(held | calibration), held, calibration
