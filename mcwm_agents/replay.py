"""SB3's replay buffer with a violation flag, read through the agent's own random streams."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from mcwm_agents.memory import require_memory
from mcwm_agents.transitions import Transitions

COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "violations")


class Replay(ReplayBuffer):
    """Like SB3's, it stores actions in [-1, 1]. Its `Transitions` are in the environment's units."""

    def __init__(
        self, size: int, observation_space: spaces.Box, action_space: spaces.Box, device: torch.device
    ) -> None:
        obs_size, action_size = spaces.flatdim(observation_space), spaces.flatdim(action_space)
        require_memory(f"buffer_size={size:,}", size, obs_size, action_size)
        # Every network reads flat float32 rows, so more would only take memory.
        super().__init__(size, spaces.Box(-np.inf, np.inf, (obs_size,)), action_space, device)
        self.violations = np.zeros_like(self.rewards)
        self._centre = ((action_space.high + action_space.low) / 2).ravel()
        self._radius = ((action_space.high - action_space.low) / 2).ravel()

    def add(self, obs: np.ndarray, next_obs: np.ndarray, *args: Any, **kwargs: Any) -> None:
        self.violations[self.pos] = 0
        super().add(np.reshape(obs, (1, -1)), np.reshape(next_obs, (1, -1)), *args, **kwargs)

    def flag_last_row(self) -> None:
        self.violations[self.pos - 1] = 1

    def add_row(self, *columns: Any) -> None:
        """One transition, in the order of `Transitions.of`."""
        self.add_rows(Transitions.of(*(np.array([value]) for value in columns)))  # type: ignore[arg-type]

    def add_rows(self, rows: Transitions) -> None:
        rows, end = rows[-self.buffer_size :], self.pos + len(rows)
        index = np.arange(end - len(rows), end) % self.buffer_size
        unit = (rows.action.cpu().numpy() - self._centre) / np.where(self._radius > 0, self._radius, 1)
        self.actions[index, 0], self.timeouts[index] = unit, 0
        for column, values in (
            (self.observations, rows.obs),
            (self.rewards, rows.reward),
            (self.next_observations, rows.next_obs),
            (self.dones, rows.terminated),
            (self.violations, rows.violation),
        ):
            column[index, 0] = values.cpu().numpy()
        self.pos, self.full = end % self.buffer_size, self.full or end >= self.buffer_size

    def draw(self, rows: int, generator: torch.Generator) -> Transitions:
        """Uniform rows, with replacement."""
        return self._rows(torch.randint(self.size(), (rows,), generator=generator).numpy())

    def draw_with_previous(self, rows: int, generator: torch.Generator) -> tuple[Transitions, Transitions]:
        """As `draw`, and the row stored before each. That one may belong to another episode."""
        index = torch.randint(self.size(), (rows,), generator=generator).numpy()
        return self._rows(index), self._rows(index - 1)

    def subset(self, at_most: int, generator: torch.Generator) -> Transitions:
        """Uniform rows, without replacement."""
        return self._rows(torch.randperm(self.size(), generator=generator)[:at_most].numpy())

    def latest(self, at_most: int) -> Transitions:
        return self._rows(np.arange(self.pos - min(at_most, self.size()), self.pos) % self.buffer_size)

    def earliest(self, at_most: int) -> Transitions:
        return self._rows((self.pos - self.size() + np.arange(min(at_most, self.size()))) % self.buffer_size)

    def _rows(self, index: np.ndarray) -> Transitions:
        return Transitions.of(
            self.observations[index, 0],
            self._centre + self._radius * self.actions[index, 0],
            self.rewards[index, 0],
            self.next_observations[index, 0],
            self.dones[index, 0] * (1 - self.timeouts[index, 0]),
            self.violations[index, 0],
            self.device,
        )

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
