"""The feature library of the sparse correction, in a fixed order."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class FeatureLibrary:
    """The degree-2 polynomials of x = [s; a] with a constant, then the candidate additions.

    An addition is a function of one state coordinate. Names are Python expressions.
    """

    def __init__(self, obs_size: int, action_size: int, frequencies: Sequence[float]) -> None:
        self.obs_size = obs_size
        # Products of pairs from [1; x] are the constant, the linear and the quadratic terms.
        terms = 1 + obs_size + action_size
        self._left, self._right = torch.triu_indices(terms, terms)
        self._additions: dict[str, Callable[[Tensor], Tensor]] = {}
        for frequency in frequencies:
            argument = "{0}" if frequency == 1 else f"{frequency:.9g}*{{0}}"
            self._additions[f"sin({argument})"] = _wave(torch.sin, frequency)
            self._additions[f"cos({argument})"] = _wave(torch.cos, frequency)
        self._additions["{0}*abs({0})"] = lambda s: s * s.abs()
        self._additions["{0}**3"] = lambda s: s**3
        self.polynomials = len(self._left)
        self.size = self.polynomials + len(self._additions) * obs_size

    def __call__(self, x: Tensor) -> Tensor:
        padded = torch.cat([torch.ones_like(x[:, :1]), x], dim=-1)
        additions = (function(x[:, : self.obs_size]) for function in self._additions.values())
        return torch.cat([padded[:, self._left] * padded[:, self._right], *additions], dim=-1)

    def names(self, inputs: Sequence[str]) -> list[str]:
        terms = ["1", *inputs]
        names = [
            terms[j] if i == 0 else f"{terms[i]}**2" if i == j else f"{terms[i]}*{terms[j]}"
            for i, j in zip(self._left.tolist(), self._right.tolist(), strict=True)
        ]
        return names + [form.format(name) for form in self._additions for name in inputs[: self.obs_size]]


def _wave(function: Callable[[Tensor], Tensor], frequency: float) -> Callable[[Tensor], Tensor]:
    return lambda s: function(frequency * s)
