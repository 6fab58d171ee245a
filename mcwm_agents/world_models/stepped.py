"""An ensemble that follows a growing replay, by a fixed number of steps at each refit."""

from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.graphs import Step
from mcwm_agents.nn.optimiser import Adam
from mcwm_agents.schema import Count, Fraction, Members, NonNegative, Positive, Repeats, Rows
from mcwm_agents.streams import to_device
from mcwm_agents.world_models.base import ModelSpec
from mcwm_agents.world_models.ensemble import Gaussians, GaussiansConfig, deviance, take_rows
from mcwm_agents.world_models.splits import Split


class SteppedEnsembleConfig(GaussiansConfig):
    members: Members = 3
    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 1e-5
    batch_size: Rows = 256
    first_steps: Repeats = 1_000
    refit_steps: Repeats = 250
    recent_share: Fraction = 0.5
    recent_rows: Count = 5_000


class SteppedEnsemble(Gaussians):
    config: SteppedEnsembleConfig

    def __init__(
        self, name: str, config: SteppedEnsembleConfig, spec: ModelSpec, start: Self | None = None
    ) -> None:
        """With `start`, the first fit fine-tunes a copy of that model."""
        super().__init__(*spec.sizes, config, spec.streams[f"{name} model"], spec.dtype)
        self.to(spec.device)
        # It outlives a refit: a new Adam's first steps are as large as its rate, however good the fit.
        self.optimiser = Adam(self.parameters(), config.learning_rate, config.weight_decay)
        # Only the method is kept, so that the other model's weights are not saved twice.
        self._start_state = None if start is None else start.state_dict

    def fit(self, split: Split) -> None:
        if self._start_state is None:
            self.fit_scales(split.train)
        else:
            self.load_state_dict(self._start_state())
        self.refit(split, outdated=True)

    def refit(self, split: Split, outdated: bool = False) -> Split:
        steps = self.config.first_steps if outdated else self.config.refit_steps
        self.learn(split.without(split.calibration_index), steps)
        return split

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The deviance is weighted by the predicted SD, so that hard rows are not written off as noise."""
        mean, variance = self(x)
        weighted = deviance(mean, variance, y) * variance.detach().sqrt()
        return len(mean) * (weighted.mean() + self.config.bound_penalty * self.bound_widths.mean())

    def learn(self, rows: Transitions, steps: int) -> None:
        """`rows` are in time order, and a share of each batch comes from the latest."""
        config, (x, y) = self.config, self.standardised(rows)
        self.optimiser.param_groups[0].update(lr=config.learning_rate, weight_decay=config.weight_decay)
        reach = torch.full((config.batch_size,), len(rows))
        reach[: round(config.recent_share * config.batch_size)] = min(config.recent_rows, len(rows))
        step = Step(
            lambda batch: self.optimiser.minimise(self.loss(take_rows(x, batch), take_rows(y, batch)))
        )
        for _ in range(steps):
            ages = torch.randint(2**62, (config.members, config.batch_size), generator=self.generator) % reach
            step(to_device(len(rows) - 1 - ages, x.device))

    def get_extra_state(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # Torch would share the moments with the ensemble that they came from.
        self.optimiser.load_state_dict(deepcopy(state))
