"""Converts rows between the env's units and the standardised ones that the networks work in."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from mcwm_agents.data.transitions import Transitions, joint

# A value this many scales from the origin shows that its column had all but stood still until now.
FAR = 1e4
# Such a column's scale then follows its largest value, so that no input is much above this.
NEAR = 10.0


class Units(nn.Module):
    """With `scaling=False`: the agent works in the environment's own units."""

    # The type of rows in the environment's units.
    dtype = torch.float32
    scaled = False
    awaits_fit = False
    reward_size = 1.0

    def __init__(self, obs_size: int, action_low: np.ndarray, action_high: np.ndarray) -> None:
        super().__init__()
        # The bounds of an action in the agent's units.
        self.action_bounds = action_low.ravel(), action_high.ravel()

    def obs_in(self, obs: Tensor) -> Tensor:
        return obs.float()

    def obs_out(self, obs: Tensor) -> Tensor:
        return obs

    def action_in(self, action: Tensor) -> Tensor:
        return action.float()

    def action_out(self, action: Tensor) -> Tensor:
        return action

    def change_in(self, change: Tensor) -> Tensor:
        """Convert [Δs; r], or anything else in that layout that is scaled and not shifted."""
        return change.float()

    def change_out(self, change: Tensor) -> Tensor:
        return change

    def rows_in(self, rows: Transitions) -> Transitions:
        return rows

    def rows_out(self, rows: Transitions) -> Transitions:
        return rows

    def fit(self, rows: Transitions) -> None:
        """Take the units from the first rows."""

    def cover(self, rows: Transitions) -> bool:
        """Widen the units where later rows lie far outside them, and say whether any did."""
        return False


class StandardUnits(Units):
    """Observations have mean 0 and SD 1 on the first rows, rewards an RMS of 1, and actions lie in [-1, 1].

    The origin is subtracted in float64, so that a large offset costs no precision. A column that has never
    moved has the scale 0 and the value 0, which lets its scale be set later without changing an older row.
    """

    dtype = torch.float64
    scaled = True

    origin: Tensor
    # These two are over [s; r]. A reward is never shifted, since that would change what a termination costs.
    scale: Tensor
    reach: Tensor
    action_centre: Tensor
    action_radius: Tensor
    action_divisor: Tensor

    def __init__(self, obs_size: int, action_low: np.ndarray, action_high: np.ndarray) -> None:
        low, high = (torch.tensor(bound.ravel(), dtype=self.dtype) for bound in (action_low, action_high))
        free = (high > low).float().numpy()
        super().__init__(obs_size, -free, free)
        self.register_buffer("origin", torch.zeros(obs_size, dtype=self.dtype))
        self.register_buffer("scale", torch.zeros(obs_size + 1, dtype=self.dtype))
        self.register_buffer("reach", torch.zeros(obs_size + 1, dtype=self.dtype))
        self.register_buffer("action_centre", (high + low) / 2, persistent=False)
        self.register_buffer("action_radius", (high - low) / 2, persistent=False)
        self.register_buffer("action_divisor", _divisor(self.action_radius), persistent=False)

    @property
    def awaits_fit(self) -> bool:  # type: ignore[override]
        return not self.reach[0]

    @property
    def reward_size(self) -> float:  # type: ignore[override]
        return self.scale[-1].item() or 1.0

    def obs_in(self, obs: Tensor) -> Tensor:
        return _divided(obs - self.origin, self.scale[:-1])

    def obs_out(self, obs: Tensor) -> Tensor:
        return self.origin + self.scale[:-1] * obs

    def action_in(self, action: Tensor) -> Tensor:
        return (action - self.action_centre).div_(self.action_divisor).float()

    def action_out(self, action: Tensor) -> Tensor:
        return self.action_centre + self.action_radius * action

    def change_in(self, change: Tensor) -> Tensor:
        return _divided(change, self.scale)

    def change_out(self, change: Tensor) -> Tensor:
        return change * self.scale

    def rows_in(self, rows: Transitions) -> Transitions:
        # This runs for every batch, so the divisors are found once.
        obs_divisor, reward_divisor = _divisor(self.scale).split((len(self.origin), 1))
        return Transitions(
            (rows.obs - self.origin).div_(obs_divisor).float(),
            self.action_in(rows.action),
            (rows.reward / reward_divisor).float(),
            (rows.next_obs - self.origin).div_(obs_divisor).float(),
            *(column.float() for column in (rows.terminated, rows.violation, rows.weight)),
        )

    def rows_out(self, rows: Transitions) -> Transitions:
        return replace(
            rows,
            obs=self.obs_out(rows.obs),
            action=self.action_out(rows.action),
            reward=rows.reward.double() * self.scale[-1],
            next_obs=self.obs_out(rows.next_obs),
        )

    def inputs_as_affine(self) -> tuple[Tensor, Tensor]:
        """The origin and the scale of each coordinate of [s; a]."""
        return torch.cat([self.origin, self.action_centre]), torch.cat([self.scale[:-1], self.action_radius])

    def fit(self, rows: Transitions) -> None:
        obs = torch.cat([rows.obs, rows.next_obs])
        # From the first row, so that a constant column comes out as exactly 0.
        moved = obs - obs[0]
        self.origin.copy_(obs[0] + moved.mean(0))
        self.scale.copy_(joint(moved.std(0, correction=0), rows.reward.square().mean().sqrt()))
        self.reach.fill_(FAR)

    def cover(self, rows: Transitions) -> bool:
        obs = torch.cat([rows.obs, rows.next_obs])
        largest = joint((obs - self.origin).abs().amax(0), rows.reward.abs().max())
        outside = largest > self.reach * self.scale
        if not outside.any():
            return False
        self.scale[outside], self.reach[outside] = largest[outside], NEAR
        return True


def _divisor(scale: Tensor) -> Tensor:
    """Dividing by this gives 0 in a column that has no scale."""
    return scale.masked_fill(scale == 0, torch.inf)


def _divided(values: Tensor, scale: Tensor) -> Tensor:
    return (values / _divisor(scale)).float()


def make_units(scaling: bool, obs_size: int, action_low: np.ndarray, action_high: np.ndarray) -> Units:
    return (StandardUnits if scaling else Units)(obs_size, action_low, action_high)
