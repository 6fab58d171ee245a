"""SB3's replay buffer with a violation flag, read through the agent's own random streams."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from mcwm_agents.data.mirror import Mirror
from mcwm_agents.data.observations import flat_dtype
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.data.units import Units
from mcwm_agents.memory import require_memory
from mcwm_agents.nn import graphs

COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "violations")


class Replay(ReplayBuffer):
    """It stores rows as SB3's does, with actions in [-1, 1], and hands them out in the agent's units."""

    # If set, only this many of the newest rows are handed out. The others come from an earlier target.
    current_rows: int | None = None
    # If set, only this many of the newest rows have a true next observation. No model sees the others.
    paired_rows: int | None = None
    # This many of the newest rows are stored, and are not handed out yet.
    waiting = 0
    # How far apart one env's rows lie, when several envs take turns.
    stride = 1
    # While updates are captured, batches are drawn from this. The arrays remain what is saved.
    _mirror: Mirror | None = None

    def __init__(
        self,
        size: int,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        units: Units,
        device: torch.device,
    ) -> None:
        obs_size, action_size = spaces.flatdim(observation_space), spaces.flatdim(action_space)
        # Float32 would round away the movement of a coordinate that has a large offset.
        wide = units.scaled and flat_dtype(observation_space) != np.float32
        require_memory(f"buffer_size={size:,}", size, obs_size, action_size, 2 * obs_size * wide)
        flat = spaces.Box(-np.inf, np.inf, (obs_size,), np.float64 if wide else np.float32)
        super().__init__(size, flat, action_space, device)
        self.violations = np.zeros_like(self.rewards)
        self.units, self._dtype = units, np.float64 if units.scaled else np.float32
        low, high = (b.astype(float) if units.scaled else b for b in (action_space.low, action_space.high))
        self._centre, self._radius = ((high + low) / 2).ravel(), ((high - low) / 2).ravel()

    @property
    def usable(self) -> int:
        return self._newest(self.current_rows)

    @property
    def paired(self) -> int:
        """How many of the usable rows a model of the dynamics can learn from."""
        return min(self.usable, self._newest(self.paired_rows))

    def _newest(self, limit: int | None) -> int:
        return (self.size() if limit is None else min(limit, self.size())) - self.waiting

    @property
    def _end(self) -> int:
        """The position after the newest usable row."""
        return self.pos - self.waiting

    def add(self, obs: np.ndarray, next_obs: np.ndarray, *args: Any, **kwargs: Any) -> None:
        self.violations[self.pos] = 0
        super().add(np.reshape(obs, (1, -1)), np.reshape(next_obs, (1, -1)), *args, **kwargs)
        if self.current_rows is not None:
            self.current_rows += 1
        if self.paired_rows is not None:
            self.paired_rows += 1
        self._changed(1)

    def _changed(self, newest_rows: int) -> None:
        if self._mirror is not None:
            self._mirror.behind += newest_rows

    def drop_mirror(self) -> None:
        """Free the device's copy. The next one is made from the arrays, whatever was done to those."""
        self._mirror = None

    def resized(self, size: int) -> "Replay":
        """A buffer of that size with the newest rows of this one."""
        spaces_ = cast(tuple[spaces.Box, spaces.Box], (self.observation_space, self.action_space))
        other = Replay(size, *spaces_, self.units, self.device)
        other.load_state_dict(self.state_dict())
        other.current_rows, other.paired_rows = self.current_rows, self.paired_rows
        other.waiting, other.stride = self.waiting, self.stride
        return other

    def flag_last_row(self) -> None:
        self.violations[self.pos - 1] = 1
        self._changed(1)

    def flag_by(self, rule: Callable[[np.ndarray], np.ndarray] | None) -> None:
        """Replace every flag with what `rule` says of the next observation, or without one with 0."""
        rows = self.size()
        self.violations[:rows, 0] = rule(self.next_observations[:rows, 0]) if rule and rows else 0
        self.violations[(self.pos - 1 - np.arange(self.paired_rows or rows, rows)) % self.buffer_size] = 0
        self._changed(rows)

    def add_row(self, *columns: Any) -> None:
        """One transition, in the order of `Transitions.of`."""
        self._write(self.pos + 1, *(np.asarray(value, self._dtype)[None] for value in columns))

    def add_rows(self, rows: Transitions) -> None:
        """`rows` are in the environment's units."""
        columns = rows.obs, rows.action, rows.reward, rows.next_obs, rows.terminated, rows.violation
        self._write(self.pos + len(rows), *(column[-self.buffer_size :].cpu().numpy() for column in columns))

    def _write(self, end: int, obs: np.ndarray, action: np.ndarray, *others: np.ndarray) -> None:
        """Store rows so that the last lies just before the position `end`."""
        index = np.arange(end - len(obs), end) % self.buffer_size
        self.observations[index, 0], self.timeouts[index] = obs, 0
        self.actions[index, 0] = (action - self._centre) / np.where(self._radius > 0, self._radius, 1)
        columns = self.rewards, self.next_observations, self.dones, self.violations
        for column, values in zip(columns, others, strict=True):
            column[index, 0] = values
        self.pos, self.full = end % self.buffer_size, self.full or end >= self.buffer_size
        self._changed(len(obs))

    def positions(self, rows: int, generator: torch.Generator, paired: bool = False) -> np.ndarray:
        """Those of uniform rows, with replacement. With `paired`, each has a true next observation."""
        among = self.paired if paired else self.usable
        return self._placed(torch.randint(among, (rows,), generator=generator), among)

    def draw(self, rows: int, generator: torch.Generator, paired: bool = False) -> Transitions:
        return self.at(self.positions(rows, generator, paired))

    def preceding(self, index: np.ndarray) -> np.ndarray:
        """The position of the step before each. Where there is none, the row belongs to another episode."""
        near, far = ((index - gap) % max(self.size(), 1) for gap in (1, self.stride))
        return near if self.stride == 1 else np.where(self._leads_to(far, index), far, near)

    def following(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The position of the step after each, and whether it is among the usable rows."""
        found, exists = index, np.zeros(len(index), dtype=bool)
        # Logged rows follow each other directly, whatever the stride.
        for gap in sorted({1, self.stride}):
            later = (index + gap) % self.buffer_size
            fits = ((self._end - 1 - index) % self.buffer_size >= gap) & self._leads_to(index, later)
            found, exists = np.where(fits, later, found), exists | fits
        return found, exists

    def _leads_to(self, index: np.ndarray, later: np.ndarray) -> np.ndarray:
        same_state = (self.next_observations[index, 0] == self.observations[later, 0]).all(-1)
        return same_state & (self.dones[index, 0] == 0)

    # These serve the models, so they hand out paired rows alone.

    def subset(self, at_most: int, generator: torch.Generator) -> Transitions:
        """Uniform rows, without replacement."""
        return self._rows(
            self._placed(torch.randperm(self.paired, generator=generator)[:at_most], self.paired)
        )

    def latest(self, at_most: int) -> Transitions:
        return self.units.rows_in(self.latest_unscaled(at_most))

    def latest_unscaled(self, at_most: int) -> Transitions:
        return self._unscaled(np.arange(self._end - min(at_most, self.paired), self._end) % self.buffer_size)

    def earliest(self, at_most: int) -> Transitions:
        return self._rows((self._end - self.paired + np.arange(min(at_most, self.paired))) % self.buffer_size)

    def _placed(self, numbers: torch.Tensor, among: int) -> np.ndarray:
        """Return the positions of the rows with these numbers `among` the newest usable ones."""
        first = 0 if among == self.size() else self._end - among
        return (first + numbers.numpy()) % self.buffer_size

    def _rows(self, index: np.ndarray) -> Transitions:
        return self.units.rows_in(self._unscaled(index))

    def at(self, index: np.ndarray) -> Transitions:
        """A batch for an update."""
        if not graphs.active():
            return self._rows(index)
        if self._mirror is None:
            self._mirror = Mirror(self.buffer_size, partial(self._unscaled, device="cpu"), self.device)
        self._mirror.catch_up(self.pos, self.size())
        return self.units.rows_in(self._mirror[index])

    def _unscaled(self, index: np.ndarray, device: str | None = None) -> Transitions:
        columns = (
            self.observations[:, 0].take(index, axis=0),
            self._centre + self._radius * self.actions[:, 0].take(index, axis=0),
            self.rewards.take(index),
            self.next_observations[:, 0].take(index, axis=0),
            self.dones.take(index) * (1 - self.timeouts.take(index)),
            self.violations.take(index),
            np.ones(len(index)),
        )
        # Casting in NumPy is several times cheaper than in torch.
        tensors = (torch.from_numpy(column.astype(self._dtype, copy=False)) for column in columns)
        return Transitions(*(tensor.to(device or self.device) for tensor in tensors))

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
        self._changed(len(index))
