"""A copy of a replay's rows on the device, so that drawing a batch moves nothing but its row numbers."""

from collections.abc import Callable

import numpy as np
import torch

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.streams import to_device


class Mirror:
    """All the columns lie in one table, which makes an upload one copy and a draw one kernel."""

    def __init__(
        self, capacity: int, read: Callable[[np.ndarray], Transitions], device: torch.device
    ) -> None:
        """`read` gives the replay's rows at some positions, on the CPU."""
        self._read, layout = read, read(np.arange(1))
        self._widths = [column.numel() for column in vars(layout).values()]
        self._is_vector = [column.dim() == 1 for column in vars(layout).values()]
        self._table = torch.empty(capacity, sum(self._widths), dtype=layout.obs.dtype, device=device)
        # How many of the newest rows the table lacks.
        self.behind = capacity

    def catch_up(self, end: int, stored: int) -> None:
        """The replay holds `stored` rows, and will write its next at the position `end`."""
        first, self.behind = end - min(self.behind, stored), 0
        # The new rows may wrap around the table's end.
        for start, stop in ((max(first, 0), end), (len(self._table) + min(first, 0), len(self._table))):
            if start < stop:
                columns = tuple(vars(self._read(np.arange(start, stop))).values())
                self._table[start:stop].copy_(torch.column_stack(columns), non_blocking=True)

    def __getitem__(self, positions: np.ndarray) -> Transitions:
        rows = self._table.index_select(0, to_device(torch.from_numpy(positions), self._table.device))
        columns = zip(rows.split(self._widths, dim=1), self._is_vector, strict=True)
        return Transitions(*(column[:, 0] if is_vector else column for column, is_vector in columns))
