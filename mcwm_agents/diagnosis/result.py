"""What `diagnose` found, as data and in words."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from mcwm_agents.diagnosis import calibrated
from mcwm_agents.diagnosis.parameters import DELAY, Family
from mcwm_agents.diagnosis.terms import Equation, Term
from mcwm_agents.errors import InputError

FORMAT_VERSION = 1
SHOWN_COORDINATES = 12


class Coordinate(NamedTuple):
    """Sizes are root mean squares over the target's steps, in the env's units."""

    error: float
    no_gap_level: float
    typical_step: float
    gap: bool
    # "simulator" if its own steps were replayed, and "model" if a model of it stood in.
    compared_with: str


class FittedSimulator(NamedTuple):
    family: Family
    open: Callable[[], gym.Env]
    xml_file: str


@dataclass(frozen=True)
class Diagnosis:
    """
    :param coordinates: each observed value's one-step error, and the reward's.
    :param terms: for the coordinates with a gap, the terms that describe it.
    :param parameters: the target's levels relative to the simulator's. Empty unless they explain the gap.
    :param explained: the share of the held-out error that the best parameters remove, or None without a fit.
    :param notes: why something is missing or is less sure.
    :param target_data: the target's steps, as an agent takes them.
    """

    coordinates: dict[str, Coordinate]
    terms: dict[str, Equation]
    parameters: dict[str, float]
    explained: float | None
    notes: list[str]
    target_data: dict[str, np.ndarray] = field(repr=False)
    simulator_steps: int
    # For pictures: each coordinate's errors on the target, and those that the parameters leave.
    errors: dict[str, np.ndarray] = field(repr=False)
    calibrated_errors: dict[str, np.ndarray] = field(repr=False)
    _simulator: FittedSimulator | None = field(repr=False)

    @property
    def target_steps(self) -> int:
        return len(self.target_data["rewards"])

    @property
    def gap(self) -> bool:
        """Whether the target's steps differ from the simulator's by more than noise."""
        return any(coordinate.gap for coordinate in self.coordinates.values())

    def equations(self) -> str:
        """The gap as Python: what to add to the simulator's next value. Empty if no term is supported."""
        lines = []
        for name, (terms, share) in self.terms.items():
            lines.append(f"delta_{name} = (  # explains {share:.0%} of its squared error")
            lines += [
                f"    {_term(term)}  # 95% interval {term.low:.4g} to {term.high:.4g}" for term in terms
            ]
            lines.append(")")
        return "\n".join(lines)

    def _fitted(self) -> FittedSimulator:
        if self._simulator is None or (self.gap and not self.parameters):
            reason = " ".join(self.notes) or "Parameters are fitted to a gap in a MuJoCo env's dynamics."
            raise InputError(f"there is no calibrated simulator. {reason}")
        return self._simulator

    def calibrated_env(self) -> gym.Env:
        """A new instance of the simulator, with `parameters` in it."""
        simulator = self._fitted()
        return calibrated.Calibrated(simulator.open(), simulator.family, self.parameters)

    def calibrated_xml(self) -> str:
        """The simulator's MuJoCo file with `parameters` in it, apart from a delay."""
        simulator = self._fitted()
        return calibrated.as_xml(simulator.xml_file, simulator.family, self.parameters)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "gap": self.gap,
            "coordinates": {name: own._asdict() for name, own in self.coordinates.items()},
            "terms": {name: [term._asdict() for term in own.terms] for name, own in self.terms.items()},
            **{name: getattr(self, name) for name in ("parameters", "explained", "notes")},
            "access": {"target": self.target_steps, "simulator": self.simulator_steps},
        }

    @property
    def verdict(self) -> str:
        count = sum(own.gap for own in self.coordinates.values())
        found = (
            f"There is a gap, in {count} of {len(self.coordinates)} coordinates" if count else "No gap shows"
        )
        return f"{found}, on {self.target_steps:,} target steps."

    def ranked(self) -> list[str]:
        """Those with a gap come first, and then those whose error most exceeds its level."""

        def rank(name: str) -> tuple[bool, float]:
            own = self.coordinates[name]
            return not own.gap, round((own.no_gap_level - own.error) / own.typical_step, 4)

        return sorted(self.coordinates, key=rank)

    def __str__(self) -> str:
        names, width = self.ranked(), max(10, *map(len, self.coordinates))
        lines = [self.verdict, "", f"{'coordinate':<{width}}      error  without a gap  typical step  gap"]
        for name in names[:SHOWN_COORDINATES]:
            error, level, step, gap, _ = self.coordinates[name]
            # Rounding is shown as 0.
            error, level = (size * (size > 1e-9 * step) for size in (error, level))
            lines.append(
                f"{name:<{width}} {error:>10.3g} {level:>14.3g} {step:>13.3g}  {'yes' if gap else 'no'}"
            )
        if hidden := names[SHOWN_COORDINATES:]:
            lines.append(f"and {len(hidden)} more")
        if self.parameters:
            lines += ["", f"These parameters remove {self.explained:.0%} of the held-out error:"]
            lines += [f"  {name} {describe_level(name, level)}" for name, level in self.parameters.items()]
        elif self.terms:
            shown = [name for name in names if name in self.terms][:3]
            text = replace(self, terms={name: self.terms[name] for name in shown}).equations()
            lines += ["", "Add this to the simulator's next values:", text]
            if rest := len(self.terms) - len(shown):
                lines.append(f"and {rest} more, in equations() or on the page that --out writes")
        return "\n".join([*lines, *[""] * bool(self.notes), *self.notes])


def describe_level(name: str, level: float) -> str:
    return f"+ {level:.0f} step{'s' * (level > 1)}" if name == DELAY else f"x {round(level, 3):.3g}"


def _term(term: Term) -> str:
    size = f"{'-' if term.coefficient < 0 else '+'} {abs(term.coefficient):.4g}"
    return size if term.name == "1" else f"{size} * {term.name}"
