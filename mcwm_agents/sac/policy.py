"""The actor and critics as an SB3 policy."""

from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from mcwm_agents.data.observations import flatten, is_batch
from mcwm_agents.data.units import make_units
from mcwm_agents.nn.normalisers import RunningStandardiser
from mcwm_agents.sac.config import PolicyConfig
from mcwm_agents.sac.env_normalisation import EnvNormalisation
from mcwm_agents.sac.networks import ActionBounds, Actor, Critics
from mcwm_agents.schema import parse
from mcwm_agents.streams import Streams


class EnsembleSACPolicy(BasePolicy):
    config_class: ClassVar[type[PolicyConfig]] = PolicyConfig
    action_space: spaces.Box

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        streams: Streams | None = None,
        dtype: torch.dtype = torch.float32,
        scaling: bool = False,
        **policy_kwargs: Any,
    ) -> None:
        super().__init__(observation_space, action_space, squash_output=True)
        self.config = parse(self.config_class, policy_kwargs)
        streams = streams or Streams(0)
        obs_size, action_size = spaces.flatdim(observation_space), spaces.flatdim(action_space)
        self.units = make_units(scaling, obs_size, action_space.low, action_space.high)
        bounds = ActionBounds(*self.units.action_bounds)
        observe, layer_norm = self._normalisation(obs_size)
        # Apart from the stream that explores, so that calling `predict` never changes a run.
        self._generator = streams["predict"]
        self.actor = Actor(
            obs_size,
            bounds,
            self.config,
            streams["actor weights"],
            dtype,
            observe,
            self.units,
            self._generator,
        )
        self.critic = Critics(
            obs_size, action_size, self.config, streams["critic weights"], dtype, observe, layer_norm
        )
        # All three see observations through the one module.
        self.critic_target = deepcopy(self.critic, {id(observe): observe}).requires_grad_(False)
        self.env_normalisation = EnvNormalisation()

    def _normalisation(self, obs_size: int) -> tuple[nn.Module, bool]:
        """What observations pass through first, and whether the critics normalise their layers."""
        return RunningStandardiser(obs_size) if self.units.scaled else nn.Identity(), False

    def add_observations(self, obs: Tensor) -> None:
        """Update the running input statistics. Unlike the units, these follow the policy as it moves."""
        if isinstance(self.actor.observe, RunningStandardiser):
            self.actor.observe.add(obs)

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this before every step, and it walks all the modules.
        if mode != self.training:
            super().set_training_mode(mode)

    def forward(self, obs: Tensor, deterministic: bool = False) -> Tensor:
        """As `predict`, but for a batch of flat rows, and with actions in [-1, 1]. This can be traced."""
        return self.actor(self.env_normalisation.undo(obs.flatten(1)), deterministic)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        assert isinstance(observation, Tensor)
        rows = self.env_normalisation.undo(observation.reshape(len(observation), -1))
        return self.actor.act(self.units.obs_in(rows), None if deterministic else self._generator)

    def obs_to_tensor(self, observation: Any) -> tuple[PyTorchObs, bool]:
        space = self.observation_space
        if isinstance(space, spaces.Box):
            return super().obs_to_tensor(observation)
        rows = torch.as_tensor(flatten(space, observation), device=self.device)
        return rows, is_batch(space, observation)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        if isinstance(self.observation_space, spaces.Tuple) and isinstance(observation, tuple):
            # SB3 takes a pair that ends in a dict for the result of `reset`.
            observation = list(observation)
        return super().predict(observation, *args, **kwargs)

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        """Map [-1, 1] to the env's bounds. Unlike SB3's, this clips away any rounding error."""
        space = self.action_space
        return np.minimum(np.maximum(super().unscale_action(scaled_action), space.low), space.high).astype(
            space.dtype
        )

    def act(self, obs: Any) -> np.ndarray:
        """The deterministic action, which validation and the test use: `predict` without its checks."""
        return self.unscale_action(self.unit_action(obs))

    @torch.inference_mode()
    def unit_action(
        self, obs: Any, generator: torch.Generator | None = None, actor: Actor | None = None
    ) -> np.ndarray:
        """The action in [-1, 1] for one observation in the env's units, by default from the own actor."""
        units, device = self.units, self.actor.bounds.centre.device
        row = units.obs_in(
            torch.as_tensor(flatten(self.observation_space, obs), dtype=units.dtype, device=device)
        )
        return (actor or self.actor).act(row, generator).cpu().numpy().reshape(self.action_space.shape)

    def uniform_action(self, generator: torch.Generator) -> np.ndarray:
        """A random action in [-1, 1]."""
        return (2 * torch.rand(self.action_space.shape, generator=generator) - 1).numpy()

    def explore(self, obs: np.ndarray, generator: torch.Generator, uniform: bool = False) -> np.ndarray:
        """A draw of the policy, or a uniform one, in the environment's units."""
        return self.unscale_action(
            self.uniform_action(generator) if uniform else self.unit_action(obs, generator)
        )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "scaling": self.units.scaled,
            **self.config.model_dump(),
        }
