"""The probabilistic ensemble: the simulator's model, and on target rows the direct candidate."""

from functools import partial

import torch
from torch import Tensor, nn

from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.normalisers import Standardiser
from mcwm_agents.schema import Count, Layers, Members, NonNegative, Real, Section
from mcwm_agents.streams import noise_like
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.base import Prediction
from mcwm_agents.world_models.fitting import EpochTracker, FitConfig, fit_with_early_stopping
from mcwm_agents.world_models.splits import Split, every_nth

# Bounds the memory of a prediction on a whole replay.
CHUNK_ROWS = 2_048


class GaussiansConfig(Section):
    members: Members = 5
    hidden: Layers = (200, 200, 200)
    min_log_variance: Real = -10.0
    max_log_variance: Real = 0.5
    bound_penalty: NonNegative = 0.01


class EnsembleConfig(GaussiansConfig, FitConfig):
    refit_patience: Count = 10


class Gaussians(nn.Module):
    """Each member predicts a diagonal Gaussian over [Δs; r]."""

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: GaussiansConfig,
        generator: torch.Generator,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.config = config
        self.generator = generator
        self.inputs = Standardiser(obs_size + action_size)
        self.targets = Standardiser(obs_size + 1)
        sizes = (obs_size + action_size, *config.hidden, 2 * (obs_size + 1))
        self.net = MLP(sizes, "silu", generator, config.members, dtype)
        bounds_shape = (config.members, 1, obs_size + 1)
        self.min_log_variance = nn.Parameter(torch.full(bounds_shape, config.min_log_variance))
        self.max_log_variance = nn.Parameter(torch.full(bounds_shape, config.max_log_variance))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's mean and softly bounded variance, in standardised units.

        This is the usual pair of softplus bounds on the log-variance, with the logarithm cancelled out.
        """
        mean, raw = self.net(x).chunk(2, dim=-1)
        share = (raw - self.max_log_variance).sigmoid()
        return mean, self.min_log_variance.exp() + self.max_log_variance.exp() * share

    @property
    def bound_widths(self) -> Tensor:
        """What the bound penalty pulls on, as [members, 1, outputs]."""
        return self.max_log_variance - self.min_log_variance

    def fit_scales(self, rows: Transitions) -> None:
        self.inputs.fit(rows.inputs)
        self.targets.fit(_outcomes(rows))

    def standardised(self, rows: Transitions) -> tuple[Tensor, Tensor]:
        return self.inputs(rows.inputs), self.targets(_outcomes(rows))

    def _gaussians(self, x: Tensor) -> tuple[Tensor, Tensor]:
        means, variances = zip(*map(self, x.split(CHUNK_ROWS)), strict=True)
        return torch.cat(means, dim=1), torch.cat(variances, dim=1)

    @torch.no_grad()
    def member_means(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's next observations and rewards, with the members on the first axis."""
        outcome = self.targets.undo(self._gaussians(self.inputs(torch.cat([obs, action], dim=-1)))[0])
        return obs + outcome[..., :-1], outcome[..., -1]

    @torch.no_grad()
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        """The members' mean, or with `generator` a random member for each row plus its Gaussian noise."""
        means, variances = self._gaussians(self.inputs(torch.cat([obs, action], dim=-1)))
        outcome = means.mean(0)
        # `std` over the first axis is many times slower.
        spread = ((means - outcome).square().sum(0) / (len(means) - 1)).sqrt()
        if generator is not None:
            chosen = torch.randint(len(means), (len(obs),), generator=generator), torch.arange(len(obs))
            deviation = variances[chosen].sqrt()
            outcome = means[chosen] + deviation * noise_like(deviation, generator)
        outcome = self.targets.undo(outcome)
        return Prediction(obs + outcome[:, :-1], outcome[:, -1], spread * self.targets.scale)


class Ensemble(Gaussians):
    """Trained as in the paper, by epochs until a holdout stops improving."""

    config: EnsembleConfig

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Summed over members: the mean deviance, and a pull on the bounds of every output."""
        mean, variance = self(x)
        penalty = self.config.bound_penalty * self.bound_widths.sum()
        return deviance(mean, variance, y).mean((1, 2)).sum() + penalty

    def fit(self, split: Split, track: EpochTracker = iter) -> None:
        self.fit_scales(split.train)
        self._train(split, first=True, track=track)

    def refit(self, split: Split, outdated: bool = False) -> Split:
        self._train(split, first=False)
        return split

    def fit_simulator(self, rows: Transitions, holdout_every: int, timer: PhaseTimer) -> None:
        """The one fit of the simulator's model, which is no candidate and so needs no calibration rows."""
        with timer.timed("simulator_fit"):
            split = Split.by_masks(rows, 0, every_nth(rows, 0, holdout_every))
            self.fit(split, partial(timer.track, label="Fitting the simulator model"))

    def _train(self, split: Split, first: bool, track: EpochTracker = iter) -> None:
        x, y = self.standardised(split.train)
        held_x, held_y = self.standardised(split.holdout)
        fit_with_early_stopping(
            self,
            # Each member draws its own bootstrap sample, anew at every epoch.
            lambda: torch.randint(len(x), (self.config.members, len(x)), generator=self.generator),
            lambda rows: self.loss(take_rows(x, rows), take_rows(y, rows)),
            lambda: deviance(*self._gaussians(held_x), held_y).mean((1, 2)),
            self.config,
            first,
            track,
        )


def deviance(mean: Tensor, variance: Tensor, y: Tensor) -> Tensor:
    """Twice the Gaussian negative log-likelihood of each value, less a constant."""
    return (mean - y).square() / variance + variance.log()


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, several times faster."""
    return torch.embedding(table, rows)


def _outcomes(rows: Transitions) -> Tensor:
    return joint(rows.next_obs - rows.obs, rows.reward)
