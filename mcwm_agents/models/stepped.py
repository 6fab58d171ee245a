"""An ensemble that follows a growing replay, by a fixed number of steps at each refit."""

from copy import deepcopy
from typing import Any

import torch

from mcwm_agents.models.ensemble import Gaussians
from mcwm_agents.networks import Adam
from mcwm_agents.plus_config import SteppedEnsembleConfig
from mcwm_agents.transitions import Transitions


class SteppedEnsemble(Gaussians):
    config: SteppedEnsembleConfig

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: SteppedEnsembleConfig,
        generator: torch.Generator,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(obs_size, action_size, config, generator, dtype)
        self.to(device)
        # It outlives a refit: a new Adam's first steps are as large as its rate, however good the fit.
        self.optimiser = Adam(self.parameters(), config.learning_rate, config.weight_decay)

    def learn(self, rows: Transitions, steps: int) -> None:
        """`rows` are in time order, and a share of each batch comes from the latest."""
        config, (x, y) = self.config, self.standardised(rows)
        self.optimiser.param_groups[0].update(lr=config.learning_rate, weight_decay=config.weight_decay)
        reach = torch.full((config.batch_size,), len(rows))
        reach[: round(config.recent_share * config.batch_size)] = min(config.recent_rows, len(rows))
        for _ in range(steps):
            ages = torch.randint(2**62, (config.members, config.batch_size), generator=self.generator) % reach
            batch = len(rows) - 1 - ages
            self.optimiser.descend(self.loss(x[batch], y[batch], sd_weighted=True))

    def get_extra_state(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # Torch would share the moments with the ensemble that they came from.
        self.optimiser.load_state_dict(deepcopy(state))
