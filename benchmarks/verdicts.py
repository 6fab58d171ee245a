"""How often the report names a winner, in simulated studies whose truth is known.

python -m benchmarks.verdicts
"""

from collections.abc import Callable
from statistics import fmean

import numpy as np

from mcwm_agents.zoo.report.statistics import direction

SEEDS = (2, 3, 5, 10)
STUDIES = 20_000
# What one seed of a method may score.
SCORES: dict[str, Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]] = {
    "normal": lambda draw, shape: draw.normal(size=shape),
    "skewed": lambda draw, shape: draw.lognormal(size=shape),
    "success or failure": lambda draw, shape: draw.integers(2, size=shape) + 0.02 * draw.normal(size=shape),
    "small counts": lambda draw, shape: draw.poisson(0.7, size=shape).astype(float),
}


def rate(scores: str, seeds: int, gap: float, studies: int = STUDIES) -> float:
    """The share of studies with a verdict, when the first method is better by `gap`."""
    first, second = SCORES[scores](np.random.default_rng(seeds), (2, studies, seeds))
    return fmean(direction(differences) != 0 for differences in (first + gap - second).tolist())


def main() -> None:
    print(f"| Scores | {' | '.join(f'{seeds} seeds' for seeds in SEEDS)} |")
    rows = [(f"equal, {name}", name, 0.0) for name in SCORES] + [("normal, 3 SD apart", "normal", 3.0)]
    for label, scores, gap in rows:
        studies = STUDIES // 10 if gap else STUDIES
        print(f"| {label} | {' | '.join(f'{rate(scores, n, gap, studies):.1%}' for n in SEEDS)} |")


if __name__ == "__main__":
    main()
