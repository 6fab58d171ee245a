"""Two classifiers, whose difference estimates log p_target(s'|s,a) − log p_simulator(s'|s,a)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.normalisers import RunningStandardiser
from mcwm_agents.nn.optimiser import Adam
from mcwm_agents.schema import Layers, NonNegative, Positive, Section
from mcwm_agents.streams import noise_like


class ClassifierConfig(Section):
    hidden: Layers = (32,)
    noise: NonNegative = 1.0
    learning_rate: Positive = 3e-4


class DomainClassifier:
    """logit p(target | s,a) is one network, and logit p(target | s,a,s') is that plus a second."""

    state_keys = ("pair_net", "step_net", "optimiser", "inputs")

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: ClassifierConfig,
        generator: torch.Generator,
        device: torch.device | str = "cpu",
        scaling: bool = False,
    ) -> None:
        self.config = config
        self.generator = generator
        self.pair_net = MLP((obs_size + action_size, *config.hidden, 1), "relu", generator).to(device)
        self.step_net = MLP((2 * obs_size + action_size, *config.hidden, 1), "relu", generator).to(device)
        self.optimiser = Adam(
            [*self.pair_net.parameters(), *self.step_net.parameters()], config.learning_rate
        )
        self.inputs = RunningStandardiser(2 * obs_size + action_size).to(device) if scaling else None

    def observe(self, rows: Transitions) -> None:
        if self.inputs is not None:
            self.inputs.add(_with_change(rows))

    def _steps(self, rows: Transitions) -> Tensor:
        """Return [s; a; s']. With scaling Δs replaces s', so that the input noise cannot hide a small gap."""
        return rows.steps if self.inputs is None else self.inputs(_with_change(rows))

    def train(self, target: Transitions, simulated: Transitions) -> Tensor:
        """One step on as many rows of each domain, with noise on the inputs. Returns the loss."""
        steps = torch.cat([self._steps(target), self._steps(simulated)])
        steps = steps + self.config.noise * noise_like(steps, self.generator)
        is_target = torch.cat([torch.ones_like(target.reward), torch.zeros_like(simulated.reward)])
        pair_logit = self.pair_net(steps[:, : -target.obs.shape[1]])[0, :, 0]
        step_logit = pair_logit + self.step_net(steps)[0, :, 0]
        pair_loss, step_loss = (
            binary_cross_entropy_with_logits(logit, is_target) for logit in (pair_logit, step_logit)
        )
        loss = pair_loss + step_loss
        self.optimiser.set_rate(self.config.learning_rate)
        self.optimiser.minimise(loss)
        return loss.detach()

    @torch.no_grad()
    def log_ratio(self, rows: Transitions) -> Tensor:
        """Return the difference of the two logits. That equals the second network's output."""
        return self.step_net(self._steps(rows))[0, :, 0]


def _with_change(rows: Transitions) -> Tensor:
    return torch.cat([rows.inputs, rows.next_obs - rows.obs], dim=-1)
