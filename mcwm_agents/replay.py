"""SB3's replay buffer with a violation flag, read through the agent's own random streams."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from mcwm_agents.episodes import violated
from mcwm_agents.transitions import Transitions

COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "violations")


class Replay(ReplayBuffer):
    """Like SB3's, it stores actions in [-1, 1]. Its `Transitions` are in the environment's units."""

    def __init__(
        self, size: int, observation_space: spaces.Box, action_space: spaces.Box, device: torch.device
    ) -> None:
        # Every network reads float32, so more would only take memory.
        super().__init__(size, spaces.Box(-np.inf, np.inf, observation_space.shape), action_space, device)
        self.violations = np.zeros_like(self.rewards)
        self._centre = (action_space.high + action_space.low) / 2
        self._radius = (action_space.high - action_space.low) / 2

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self.violations[self.pos] = bool(violated(infos[0]))
        super().add(obs, next_obs, action, reward, done, infos)

    def draw(self, rows: int, generator: torch.Generator) -> Transitions:
        """Uniform rows, with replacement."""
        return self._rows(torch.randint(self.size(), (rows,), generator=generator).numpy())

    def subset(self, at_most: int, generator: torch.Generator) -> Transitions:
        """Uniform rows, without replacement."""
        return self._rows(torch.randperm(self.size(), generator=generator)[:at_most].numpy())

    def latest(self, at_most: int) -> Transitions:
        return self._rows(np.arange(self.pos - min(at_most, self.size()), self.pos) % self.buffer_size)

    def earliest(self, at_most: int) -> Transitions:
        return self._rows((self.pos - self.size() + np.arange(min(at_most, self.size()))) % self.buffer_size)

    def _rows(self, index: np.ndarray) -> Transitions:
        columns = (
            self.observations[index, 0],
            self._centre + self._radius * self.actions[index, 0],
            self.rewards[index, 0],
            self.next_observations[index, 0],
            self.dones[index, 0] * (1 - self.timeouts[index, 0]),
            self.violations[index, 0],
            np.ones(len(index), np.float32),
        )
        return Transitions(*(torch.as_tensor(c, dtype=torch.float32, device=self.device) for c in columns))

    def state_dict(self) -> dict[str, Any]:
        columns = {name: torch.from_numpy(getattr(self, name)[: self.size()]) for name in COLUMNS}
        return {"position": self.pos, **columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rows, position = len(state["rewards"]), state["position"]
        if rows == self.buffer_size:
            index = np.arange(rows)
        else:
            # The buffer may have another size now: lay its newest rows out in time order.
            index = (np.arange(position - rows, position) % max(rows, 1))[-self.buffer_size :]
            position = len(index)
        for name in COLUMNS:
            getattr(self, name)[: len(index)] = state[name].cpu().numpy()[index]
        self.pos, self.full = position % self.buffer_size, len(index) == self.buffer_size
