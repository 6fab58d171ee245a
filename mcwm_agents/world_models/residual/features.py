"""The feature library of the sparse correction, in a fixed order."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class FeatureLibrary:
    """The degree-2 polynomials of x = [s; a] with a constant, then the candidate additions.

    An addition is a function of one state coordinate. Names are Python expressions. A library that would
    pass `max_size` goes without the products of two inputs, and if need be without the additions too.
    """

    def __init__(
        self, obs_size: int, action_size: int, frequencies: Sequence[float], max_size: float = math.inf
    ) -> None:
        self.obs_size = obs_size
        self._additions: dict[str, Callable[[Tensor], Tensor]] = {}
        for frequency in frequencies:
            argument = "{0}" if frequency == 1 else f"{frequency:.9g}*{{0}}"
            self._additions[f"sin({argument})"] = _wave(torch.sin, frequency)
            self._additions[f"cos({argument})"] = _wave(torch.cos, frequency)
        self._additions["{0}*abs({0})"] = lambda s: s * s.abs()
        self._additions["{0}**3"] = lambda s: s**3

        # Products of pairs from [1; x] are the constant, the linear and the quadratic terms.
        terms, additions = 1 + obs_size + action_size, len(self._additions) * obs_size
        self.full_size = terms * (terms + 1) // 2 + additions
        self.left_out: list[str] = []
        if self.full_size <= max_size:
            self._left, self._right = torch.triu_indices(terms, terms)
        else:
            self.left_out.append("cross products")
            each = torch.arange(terms)
            self._left, self._right = torch.cat([0 * each, each[1:]]), torch.cat([each, each[1:]])
        self.polynomials = len(self._left)
        if self.polynomials + additions > max_size:
            self.left_out.append("additions")
            self._additions.clear()
        self.size = self.polynomials + len(self._additions) * obs_size

    def __call__(self, x: Tensor) -> Tensor:
        padded = torch.cat([torch.ones_like(x[:, :1]), x], dim=-1)
        additions = (function(x[:, : self.obs_size]) for function in self._additions.values())
        return torch.cat([padded[:, self._left] * padded[:, self._right], *additions], dim=-1)

    def factors(self, feature: int) -> tuple[int, int]:
        """The two places in [1; x] whose product a polynomial feature is."""
        return int(self._left[feature]), int(self._right[feature])

    def names(self, inputs: Sequence[str]) -> list[str]:
        terms = ["1", *inputs]
        names = [
            terms[j] if i == 0 else f"{terms[i]}**2" if i == j else f"{terms[i]}*{terms[j]}"
            for i, j in zip(self._left.tolist(), self._right.tolist(), strict=True)
        ]
        return names + [form.format(name) for form in self._additions for name in inputs[: self.obs_size]]


def _wave(function: Callable[[Tensor], Tensor], frequency: float) -> Callable[[Tensor], Tensor]:
    return lambda s: function(frequency * s)
