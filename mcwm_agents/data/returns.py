"""Multi-step returns, as rows that a one-step update can take."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions


def n_step_rows(
    replay: Replay, index: np.ndarray, read: Callable[[np.ndarray], Transitions], n_steps: int, gamma: float
) -> Transitions:
    """The rows at `index`, each extended by up to `n_steps` − 1 of the rows that follow it in its episode.

    Rewards and violations are discounted sums. A row of k steps has 1 − κ = γ^(k−1), so that the usual
    target γ·(1 − κ)·V(s') discounts by γ^k. `read` gives the rows at some positions.
    """
    rows, goes_on = read(index), np.ones(len(index), dtype=bool)
    for step in range(1, n_steps):
        index, exists = replay.following(index)
        goes_on &= exists
        later, used = read(index), torch.as_tensor(goes_on, device=rows.obs.device)
        discount = gamma**step * used
        rows = replace(
            rows,
            reward=rows.reward + discount * later.reward,
            violation=rows.violation + discount * later.violation,
            next_obs=later.next_obs.where(used[:, None], rows.next_obs),
            terminated=(1 - discount * (1 - later.terminated)).where(used, rows.terminated),
        )
    return rows
