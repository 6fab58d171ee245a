"""The SAC networks. Inside them actions lie in [-1, 1]."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mcwm_agents.data.units import Units
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.sac.config import PolicyConfig
from mcwm_agents.streams import noise_like

LOG_STD_BOUNDS = (-20.0, 2.0)
LOG_PROB_OFFSET = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)


class ActionBounds(nn.Module):
    """Converts between [-1, 1] and the units of `Transitions`."""

    centre: Tensor
    radius: Tensor
    divisor: Tensor

    def __init__(self, low: np.ndarray | Sequence[float], high: np.ndarray | Sequence[float]) -> None:
        super().__init__()
        bounds = torch.tensor(np.array([low, high]), dtype=torch.float32)
        self.register_buffer("centre", (bounds[1] + bounds[0]) / 2)
        self.register_buffer("radius", (bounds[1] - bounds[0]) / 2)
        self.register_buffer("divisor", torch.where(self.radius > 0, self.radius, 1.0), persistent=False)

    def to_env(self, action: Tensor) -> Tensor:
        return self.centre + self.radius * action

    def to_unit(self, action: Tensor) -> Tensor:
        return (action - self.centre) / self.divisor


class Actor(nn.Module):
    """A Gaussian policy squashed by tanh."""

    _units: Units | None
    _predictions: torch.Generator | None

    def __init__(
        self,
        obs_size: int,
        bounds: ActionBounds,
        config: PolicyConfig,
        generator: torch.Generator,
        dtype: torch.dtype = torch.float32,
        observe: nn.Module | None = None,
        units: Units | None = None,
        predictions: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        # For `forward` alone. The units are the policy's module, and are saved with it.
        vars(self).update(_units=units, _predictions=predictions)
        self.bounds, self.observe = bounds, observe or nn.Identity()
        sizes = (obs_size, *config.net_arch.pi, 2 * len(bounds.centre))
        self.net = MLP(sizes, config.activation_fn, generator, dtype=dtype)
        if config.actor_head_bound is not None:
            self.net.layers[-1][0].data *= config.actor_head_bound * math.sqrt(sizes[-2])

    def _gaussian(self, obs: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
        mean, log_std = self.net(self.observe(obs), exact).squeeze(0).chunk(2, dim=-1)
        return mean, log_std.clamp(*LOG_STD_BOUNDS)

    def forward(self, obs: Tensor, deterministic: bool = False) -> Tensor:
        """As in SB3: the actions in [-1, 1] for a batch in the env's units. This can be traced."""
        rows = obs.flatten(1) if self._units is None else self._units.obs_in(obs.flatten(1))
        mean, log_std = self.net.traceable(self.observe(rows)).chunk(2, dim=-1)
        if deterministic:
            return mean.tanh()
        noise = torch.randn(mean.shape, generator=self._predictions).to(mean.device)
        return mean.addcmul(log_std.clamp(*LOG_STD_BOUNDS).exp(), noise).tanh()

    def sample(self, obs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action for a standard normal draw of `noise`, and its log-density."""
        mean, log_std = self._gaussian(obs, exact=False)
        raw = mean.addcmul(log_std.exp(), noise)
        # The Gaussian's log-density, less log(1 − tanh²) = 2·(log 2 − raw − softplus(−2·raw)), which stays
        # finite where tanh saturates. The constants are added once.
        log_prob = 2 * (raw + functional.softplus(-2 * raw)) - log_std.addcmul(noise, noise, value=0.5)
        return raw.tanh(), log_prob.sum(-1) - raw.shape[-1] * LOG_PROB_OFFSET

    @torch.no_grad()
    def act(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The deterministic action, or a draw from `generator`. Float32, whatever the training precision."""
        mean, log_std = self._gaussian(obs, exact=True)
        if generator is not None:
            mean = mean + log_std.exp() * noise_like(mean, generator)
        return mean.tanh()

    def act_in_env(self, obs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.bounds.to_env(self.act(obs, generator))


class Critics(nn.Module):
    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: PolicyConfig,
        generator: torch.Generator,
        dtype: torch.dtype = torch.float32,
        observe: nn.Module | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.observe = observe or nn.Identity()
        sizes = (obs_size + action_size, *config.net_arch.qf, 1)
        self.net = MLP(sizes, config.activation_fn, generator, config.n_critics, dtype, layer_norm=layer_norm)
        if config.critic_init == "fan_out":
            for weight, bias in self.net.layers:
                factor = math.sqrt(weight.shape[1] / weight.shape[2])
                weight.data *= factor
                bias.data *= factor

    def forward(self, obs: Tensor, action: Tensor, frozen: bool = False) -> Tensor:
        """Q-values, as [critics, rows]. With `frozen`, gradients reach the inputs alone."""
        return self.net(torch.cat([self.observe(obs), action], dim=-1), frozen=frozen).squeeze(-1)
