"""Writes the sparse correction as Python in the environment's units."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mcwm_agents.world_models.residual.features import FeatureLibrary

# A mean this many SDs from zero is written as (x - mean). Multiplied out, its terms would all but cancel.
LARGE_OFFSET = 10.0


class Term(NamedTuple):
    coefficient: float
    # Empty for the constant.
    name: str
    # Its usual size on the data.
    size: float


class Input(NamedTuple):
    """A coordinate x that the library reads as (x − mean)/sd. With an SD of 0 it reads 0."""

    name: str
    mean: float
    sd: float

    @property
    def centred(self) -> str:
        # To about a hundred-millionth of the SD, like the coefficients.
        digits = 8 + round(math.log10(abs(self.mean) / self.sd + 1))
        return f"({self.name} {'-' if self.mean >= 0 else '+'} {abs(self.mean):.{digits}g})"

    def as_line(self) -> tuple[str, float, float, float]:
        """The text of a variable u, and the a and b that make this input a + b·u, and u's usual size."""
        if not self.sd:
            return self.name, 0.0, 0.0, 0.0
        if abs(self.mean) > LARGE_OFFSET * self.sd:
            return self.centred, 0.0, 1 / self.sd, self.sd
        return self.name, -self.mean / self.sd, 1 / self.sd, math.hypot(self.mean, self.sd)


class Expansion:
    """Multiplies out features of standardised inputs."""

    def __init__(self, library: FeatureLibrary, inputs: Sequence[Input]) -> None:
        self._library = library
        self._lines = [("", 1.0, 0.0, 1.0), *(x.as_line() for x in inputs)]
        self._names = library.names([f"({x.centred}/{x.sd:.8g})" if x.sd else "0.0" for x in inputs])
        # sin((x)) is sin(x).
        self._names = [re.sub(r"^(sin|cos)\((\(.*\))\)$", r"\1\2", name) for name in self._names]

    def terms(self, terms: Iterable[tuple[int, float, float]]) -> list[Term]:
        """Each of `terms` is a feature's number, its coefficient and its size."""
        additions, products = [], defaultdict[tuple[int, int], float](float)
        for feature, coefficient, size in terms:
            if feature >= self._library.polynomials:
                additions.append(Term(coefficient, self._names[feature], size))
                continue
            i, j = self._library.factors(feature)
            for left, a in zip((0, i), self._lines[i][1:3], strict=True):
                for right, b in zip((0, j), self._lines[j][1:3], strict=True):
                    products[min(left, right), max(left, right)] += coefficient * a * b
        return [self._product(i, j, value) for (i, j), value in products.items()] + additions

    def _product(self, i: int, j: int, coefficient: float) -> Term:
        (left, *_, left_size), (right, *_, right_size) = self._lines[i], self._lines[j]
        name = right if i == 0 else f"{left}**2" if i == j else f"{left}*{right}"
        return Term(coefficient, name, abs(coefficient) * left_size * right_size)


def assignment(name: str, terms: Iterable[Term]) -> str:
    """Largest terms first."""
    texts = (
        f"{'-' if term.coefficient < 0 else '+'} {abs(term.coefficient):.8g}"
        + (term.name and f"*{term.name}")
        for term in sorted(terms, key=lambda term: -term.size)
        if term.coefficient
    )
    return f"delta_{name} = {' '.join(texts).removeprefix('+ ') or 0}"
