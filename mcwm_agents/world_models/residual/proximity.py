"""Row weights that focus a refit on where the policy has been lately."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from mcwm_agents.nn.normalisers import column_scale
from mcwm_agents.world_models.residual.config import ProximityConfig


def proximity_weights(obs: Tensor, config: ProximityConfig) -> Tensor:
    """floor + (1 − floor)·k/max(k), with k = exp(−d/median(d)), for states in time order.

    d is the root mean square, over coordinates and the nearest recent states, of standardised differences.
    """
    states = (obs / column_scale(obs)).double().cpu().numpy()
    recent = states[-config.recent :]
    ranks = list(range(1, min(config.neighbours, len(recent)) + 1))
    distances, _ = KDTree(recent).query(states, k=ranks)
    d = np.sqrt(np.square(distances).mean(axis=1) / states.shape[1])
    # Subtracting the least distance divides by max(k) without underflow.
    closeness = np.exp(-(d - d.min()) / (np.median(d) or 1.0))
    return torch.as_tensor(config.floor + (1 - config.floor) * closeness, dtype=obs.dtype, device=obs.device)
