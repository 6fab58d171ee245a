"""Caches the frozen simulator model's predictions on the replay, from one refit to the next."""

from itertools import pairwise

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.world_models.base import Predictor, mean_outcome

BLOCK_ROWS = 500


class PredictionCache:
    """Rows are predicted in blocks fixed by their numbers in the run.

    A product's rounding may depend on its other rows. With fixed blocks, a cached prediction equals a new one
    bit for bit, so a loaded agent, whose cache is empty, goes on exactly.
    """

    def __init__(self, model: Predictor) -> None:
        self._model = model
        self._blocks: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(self, rows: Transitions, first_row: int) -> Tensor:
        """[ŝ'; r̂] for consecutive rows. Blocks outside them are forgotten."""
        edges = [0, *range(BLOCK_ROWS - first_row % BLOCK_ROWS, len(rows), BLOCK_ROWS), len(rows)]
        blocks = {}
        for start, stop in pairwise(edges):
            part, cached = rows[start:stop], self._blocks.get(first_row + start)
            if cached is None or not torch.equal(cached[0], part.inputs):
                cached = part.inputs, mean_outcome(self._model, part)
            blocks[first_row + start] = cached
        self._blocks = blocks
        return torch.cat([outcome for _, outcome in blocks.values()])
