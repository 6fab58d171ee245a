"""The order of a diagnosis: compare each coordinate, fit the parameters, and then describe the gap."""

from collections.abc import Callable, Iterator
from functools import partial

import gymnasium as gym
import numpy as np

from mcwm_agents.diagnosis import gap, terms
from mcwm_agents.diagnosis.identify import MIN_ROWS, Identification, identify
from mcwm_agents.diagnosis.physics import NotReplayable, PhysicsReplay
from mcwm_agents.diagnosis.replay import EnvReplay
from mcwm_agents.diagnosis.result import Coordinate, Diagnosis, FittedSimulator
from mcwm_agents.diagnosis.steps import Steps

CHECKED_STEPS = 500


class Examination:
    """`replay` is None for a simulator that is a log. The last coordinate is the reward."""

    def __init__(
        self,
        replay: EnvReplay | None,
        simulated: Steps,
        real: Steps,
        names: gap.Names,
        draw: np.random.Generator,
    ) -> None:
        self._replay, self._simulated, self._real, self._names, self._draw = (
            replay,
            simulated,
            real,
            names,
            draw,
        )
        self._labels = [*names[0], "reward"]
        self._usable = real[:0] if replay is None else real[replay.sensors.unclipped(real.obs)]
        self._replayed = self._replayable()
        self._physics, self._why_no_fit = self._find_physics()

        self._comparisons: dict[bool, gap.Comparison] = {}
        if replay is not None and self._replayed.any():
            self._comparisons[True] = gap.by_replay(replay, self._usable, names, draw)
        if not self._replayed.all():
            self._comparisons[False] = gap.by_model(simulated, real, names, draw)
        self._fit: Identification | None = None
        if self._physics is not None and self._differs()[:-1].any():
            self._fit = identify(self._physics, real, draw)
            self._compare_again()

    def _replayable(self) -> np.ndarray:
        """The coordinates in which the simulator, set to its own observations, repeats its own steps."""
        replay, none = self._replay, np.zeros(len(self._labels), bool)
        if replay is None or not replay.sensors.found:
            return none
        own = replay.own[replay.sensors.unclipped(replay.own.obs)][:CHECKED_STEPS]
        if min(len(own), len(self._usable)) < MIN_ROWS:
            return none
        try:
            return ~gap.by_replay(replay, own, self._names, self._draw).differs
        except (AssertionError, AttributeError, TypeError, ValueError):
            # The env does not take having its attributes set.
            return none

    def _find_physics(self) -> tuple[PhysicsReplay | None, str]:
        if self._replay is None:
            return None, "the simulator is a log"
        try:
            return PhysicsReplay(self._replay), "too few steps give the state"
        except NotReplayable as error:
            return None, str(error)

    def _differs(self) -> np.ndarray:
        return np.array([self._comparisons[own].differs[i] for i, own in enumerate(self._replayed)])

    def _compare_again(self) -> None:
        """The sensors' noise is better known once parameters have taken the gap out of the way."""
        first, fit = self._comparisons.get(True), self._fit
        if self._replay and first and fit and fit.accepted and (first.level > first.tolerance).any():
            second = gap.by_replay(self._replay, self._usable, self._names, self._draw, fit.noise)
            if (second.differs & self._replayed).any():
                self._comparisons[True] = second

    def _equations(self) -> dict[str, terms.Equation]:
        described, found = self._differs(), dict[int, terms.Equation]()
        # An error in the reward follows from one in the state, and then says nothing more.
        described[-1] &= not described[:-1].any()
        for replayed, comparison in self._comparisons.items():
            found |= terms.equations(comparison, np.flatnonzero(described & (self._replayed == replayed)))
        return {self._labels[i]: found[i] for i in sorted(found)}

    def _notes(self) -> Iterator[str]:
        fit, clipped = self._fit, len(self._real) - len(self._usable)
        if fit is None and self._differs()[:-1].any():
            yield f"No physical parameters were fitted: {self._why_no_fit}."
        elif fit and not fit.accepted:
            yield (
                "Gravity, friction, masses, damping, motors and a delay do not explain the gap: the best fit "
                f"leaves {1 - fit.explained:.0%} of the held-out error."
            )
        elif fit and fit.noise_share >= 0.01:
            yield f"Sensor noise makes up {fit.noise_share:.0%} of the error, so the parameters are rough."
        if self._replayed.any() and clipped:
            yield f"{clipped:,} steps were not replayed, since an observation was clipped."
        if not self._replayed[:-1].all():
            yield "Where the simulator's state could not be set, a model of it stood in, which is less exact."
            if gap.overlap(self._comparisons[False]) < 0.25:
                yield "The two sides visit different states, so a gap may be missed or overstated."

    def diagnosis(self, every_step: Steps, another_instance: Callable[[gym.Env], gym.Env]) -> Diagnosis:
        fit, physics, replay = self._fit, self._physics, self._replay
        parameters = fit.best if fit and fit.accepted else {}
        coordinates, errors, sizes = {}, {}, self._real.step_size
        for i, (label, replayed) in enumerate(zip(self._labels, self._replayed, strict=True)):
            own, source = self._comparisons[replayed], "simulator" if replayed else "model"
            errors[label] = own.target_errors[:, i]
            coordinates[label] = Coordinate(
                float(own.error[i]), float(own.level[i]), float(sizes[i]), bool(own.differs[i]), source
            )
        fitted, left = None, {}
        if replay and physics:
            file = getattr(replay.env.unwrapped, "fullpath", "")
            fitted = FittedSimulator(physics.family, partial(another_instance, replay.env), file)
            if parameters:
                names = (self._labels[column] for column in physics.columns)
                left = dict(zip(names, physics.errors(self._usable, parameters).T, strict=True))
        return Diagnosis(
            coordinates=coordinates,
            terms=self._equations(),
            parameters=parameters,
            explained=None if fit is None else fit.explained,
            notes=list(self._notes()),
            target_data=every_step.as_log(),
            simulator_steps=(replay.steps if replay else len(self._simulated))
            + (physics.steps if physics else 0),
            errors=errors,
            calibrated_errors=left,
            _simulator=fitted,
        )
