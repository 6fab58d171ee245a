"""A batch of transitions, the one form in which components pass data."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from mcwm_agents.streams import to_device


@dataclass(frozen=True)
class Transitions:
    """Tensors with one row a transition. Components get them as float32, in the agent's `Units`.

    `terminated` and `violation` are 0 or 1; a time limit is not a termination.
    """

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    violation: Tensor
    weight: Tensor

    @classmethod
    def of(
        cls,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any = None,
        violation: Any = None,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> Self:
        """Rows of weight 1 from arrays. A flag left out is 0."""
        flags = (torch.zeros(len(obs)) if flag is None else flag for flag in (terminated, violation))
        columns = (
            torch.as_tensor(c, dtype=dtype, device=device) for c in (obs, action, reward, next_obs, *flags)
        )
        return cls(*columns, torch.ones(len(obs), dtype=dtype, device=device))  # type: ignore[call-arg]

    @classmethod
    def join(cls, *parts: Self) -> Self:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def sample(self, rows: int, generator: torch.Generator) -> Self:
        index = to_device(torch.randint(len(self), (rows,), generator=generator), self.reward.device)
        return type(self)(*(column.index_select(0, index) for column in vars(self).values()))

    def charged(self, cost: float) -> Self:
        """A copy whose violating rows lose `cost` of reward."""
        return replace(self, reward=self.reward - cost * self.violation) if cost else self

    @property
    def inputs(self) -> Tensor:
        """x = [s; a]."""
        return torch.cat([self.obs, self.action], dim=-1)

    @property
    def steps(self) -> Tensor:
        """[s; a; s']."""
        return torch.cat([self.obs, self.action, self.next_obs], dim=-1)


def joint(state: Tensor, reward: Tensor) -> Tensor:
    """[state; reward], the layout of a world model's outputs."""
    return torch.cat([state, reward.unsqueeze(-1)], dim=-1)
