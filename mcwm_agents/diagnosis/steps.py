"""Steps in the env's own units, as NumPy arrays that remember the actions before them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np

from mcwm_agents.data.observations import flatten
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.episodes import require_finite
from mcwm_agents.interaction.step_api import five_values

MAX_FITTED_DELAY = 4
# Longer episodes would show fewer starting states, and a body that has fallen over for good.
EPISODE_STEPS = 100


@dataclass(frozen=True)
class Steps:
    obs: np.ndarray
    # [row, lag, coordinate]: the action taken `lag` steps earlier, or 0 before the episode began.
    actions: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    # The row's number in the whole log, and that of its episode.
    number: np.ndarray
    episode: np.ndarray

    @classmethod
    def of(cls, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any) -> Self:
        """From rows in the order of time. An episode goes on while each row starts where the last ended."""
        obs, action, reward, next_obs = (np.array(part, float) for part in (obs, action, reward, next_obs))
        number = np.arange(len(obs))
        episode = np.append(0, np.cumsum((obs[1:] != next_obs[:-1]).any(axis=1)))
        earlier = number[:, None] - np.arange(MAX_FITTED_DELAY + 1)
        exists = (earlier >= 0) & (episode[earlier.clip(0)] == episode[:, None])
        actions = action[earlier.clip(0)] * exists[..., None]
        return cls(obs, actions, reward, next_obs, np.array(terminated, bool), number, episode)

    @classmethod
    def from_rows(cls, rows: Transitions) -> Self:
        parts = rows.obs, rows.action, rows.reward, rows.next_obs, rows.terminated
        return cls.of(*(part.cpu().numpy() for part in parts))

    def as_log(self) -> dict[str, np.ndarray]:
        """The arrays that `target_data` takes."""
        names = "observations", "actions", "rewards", "next_observations", "terminals"
        return dict(
            zip(names, (self.obs, self.action, self.reward, self.next_obs, self.terminated), strict=True)
        )

    def __len__(self) -> int:
        return len(self.obs)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    @property
    def action(self) -> np.ndarray:
        return self.actions[:, 0]

    @property
    def outcome(self) -> np.ndarray:
        """[s'; r]."""
        return np.column_stack([self.next_obs, self.reward])

    @property
    def change(self) -> np.ndarray:
        """[s' − s; r]."""
        return np.column_stack([self.next_obs - self.obs, self.reward])

    @property
    def follows(self) -> np.ndarray:
        """Whether each row but the first is the step after the row before it."""
        return (np.diff(self.number) == 1) & (np.diff(self.episode) == 0)

    @property
    def step_size(self) -> np.ndarray:
        """The root mean square of each coordinate of `change`, or 1 where that is 0."""
        size = np.sqrt(np.mean(self.change**2, axis=0))
        return np.where(size > 0, size, 1.0)

    def at_most(self, count: int, run: int = 25) -> Self:
        """Runs of consecutive rows, spread evenly over the log."""
        if len(self) <= count:
            return self
        starts = np.linspace(0, len(self) - run, count // run).astype(int)
        return self[(starts[:, None] + np.arange(run)).ravel()]


def random_steps(
    env: gym.Env, count: int, seed: int, role: str, watch: Callable[[bool], None] = lambda stepped: None
) -> Iterator[tuple[Any, ...]]:
    """Rows for `Steps.of`, under uniform actions. `watch` gets False before each step, and True after it."""
    space: Any = env.action_space
    draw, left = np.random.default_rng([seed, 1]), 0
    for step in range(count):
        if not left:
            obs = flatten(env.observation_space, env.reset(seed=None if step else seed)[0])[0]
            left = EPISODE_STEPS
        action = draw.uniform(space.low, space.high).astype(space.dtype)
        watch(False)
        after, reward, terminated, truncated, _ = five_values(env.step(action.copy()))
        watch(True)
        next_obs = flatten(env.observation_space, after)[0]
        require_finite(role, step + 1, obs, next_obs, reward)
        yield obs, action.ravel(), np.asarray(reward, float).item(), next_obs, terminated
        obs, left = next_obs, 0 if terminated or truncated else left - 1
