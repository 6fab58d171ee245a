"""Fits all the physical parameters to a target's steps, and keeps the fewest that explain them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.optimize import lsq_linear

from mcwm_agents.diagnosis.gap import by_replay
from mcwm_agents.diagnosis.noise import as_if_no_gap, sensor_noise
from mcwm_agents.diagnosis.parameters import BY_PART, DELAY
from mcwm_agents.diagnosis.physics import PhysicsReplay
from mcwm_agents.diagnosis.steps import Steps

Parameters = dict[str, float]

MIN_ROWS, MAX_ROWS, FIRST_ROWS = 30, 900, 150
# The parameters are an answer if they remove this share of the error that is not noise.
ACCEPTED_SHARE = 0.85
# How far the estimate of the noise's part in the error may fall short.
NOISE_SLACK = 1.25
# A factor this close to 1 is not reported.
MIN_CHANGE = 0.01
# Errors are resolved down to this share of a typical step.
FLOOR = 1e-4
LARGEST = 100.0
# A smaller change in the loss counts as none.
MIN_GAIN = 2e-3
# A far-off value is taken only if it lowers the loss by this much, which noise does not.
MIN_JUMP_GAIN = 0.05
MAX_JUMPS = 5
# How far the median of the factors on masses, motors and damping may get from 1 before it is put back.
MAX_DRIFT = 1.25


@dataclass(frozen=True)
class Identification:
    """`best` is the closest member of the family, which is an answer only if it is `accepted`."""

    best: Parameters
    accepted: bool
    # The share of the held-out error that `best` removes, and the share that the sensors' noise makes up.
    explained: float
    noise_share: float
    noise: np.ndarray


def identify(replay: PhysicsReplay, target: Steps, draw: np.random.Generator) -> Identification | None:
    """None if too few rows give the state."""
    rows = target[replay.sensors.unclipped(target.obs)].at_most(MAX_ROWS)
    if len(rows) < MIN_ROWS:
        return None
    is_held = np.arange(len(rows)) % 3 == 2
    fit, held = _Fit(replay, rows[~is_held]), _Fit(replay, rows[is_held])
    first = _Fit(replay, fit.rows[np.sort(draw.permutation(len(fit.rows))[:FIRST_ROWS])])
    every = list(replay.family.parts)

    # One at a time, the first parameter would take the blame for the others.
    best = first.solve(first.scanned(), every)
    if (delayed := first.scanned(best))[DELAY] != best[DELAY]:
        best = first.solve(delayed, every)
    for _ in range(2):
        kept = fit.pruned(best)
        best = fit.solve(kept, [name for name in kept if name != DELAY])
        if fit.is_exact(best):
            break
    else:
        best = fit.unstalled(best)
    best = fit.confirmed(best, held)

    predict = partial(replay.predict, parameters=best)
    noise = sensor_noise(predict, rows, rows.outcome - predict(rows), draw)
    before, after = held.size(held.errors({})), held.size(held.errors(best))
    floor = min(held.size(as_if_no_gap(predict, rows, noise, draw)[1][:, replay.columns]), after)
    accepted = bool(best) and before - after >= ACCEPTED_SHARE * (before - floor) > 0
    if best and not accepted and after < NOISE_SLACK * floor:
        # Where noise is most of the error, that share is too unsure, so the question is if a gap remains.
        names = [f"s{i}" for i in range(rows.obs.shape[1])], [f"a{i}" for i in range(rows.action.shape[1])]
        accepted = not by_replay(predict, rows, names, draw, noise).differs.any()
    explained, noise_share = (float(part / max(before, 1e-300)) for part in (max(before - after, 0), floor))
    return Identification(best, accepted, explained, noise_share, noise)


def _least(name: str) -> float:
    return 0.01 if name.startswith(("mass", "friction")) else 0.0


class _Fit:
    """Minimises the log of each coordinate's mean absolute error, so contacts sway it little."""

    def __init__(self, replay: PhysicsReplay, rows: Steps) -> None:
        self.replay, self.rows, self.step_size = replay, rows, rows.step_size[replay.columns]

    def errors(self, parameters: Mapping[str, float]) -> np.ndarray:
        return self.replay.errors(self.rows, parameters)

    def size(self, errors: np.ndarray) -> float:
        """The mean over rows of the error's size, in typical steps."""
        return float(np.sqrt(np.mean((errors / self.step_size) ** 2, axis=1)).mean())

    def _scales(self, errors: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(errors).mean(axis=0) + FLOOR * self.step_size)

    def loss(self, parameters: Mapping[str, float]) -> float:
        return float(np.log(self._scales(self.errors(parameters))).mean())

    def _weights(self, errors: np.ndarray) -> np.ndarray:
        """Those of Huber's loss, as factors on the errors."""
        scales = self._scales(errors)
        return np.asarray(1 / np.sqrt(scales * np.maximum(np.abs(errors), scales / 2)))

    def scanned(self, start: Parameters | None = None) -> Parameters:
        """The best of a few far-apart values, for the parameters whose gradient may not point the way."""
        best = start or {}
        levels: dict[str, Sequence[float]] = {DELAY: range(self.replay.max_delay + 1)}
        if start is None and "friction" in self.replay.family.parts:
            levels["friction"] = (1, 0.1, 0.3, 3)
        for name, values in levels.items():
            best = min((best | {name: value} for value in values), key=self.loss)
        return best

    def _slopes(self, parameters: Parameters, names: Sequence[str], errors: np.ndarray) -> np.ndarray:
        """[row, coordinate, name]: how the prediction moves with each factor."""
        columns = []
        for name in names:
            value = parameters.get(name, 1.0)
            step = 1e-3 * max(value, 0.1)
            columns.append((errors - self.errors(parameters | {name: value + step})) / step)
        slopes = np.stack(columns, axis=-1)
        # Where the step makes or breaks a contact, the prediction jumps and has no slope.
        return np.asarray(np.where(np.abs(slopes) * 1e-3 > 0.05 * self.step_size[:, None], 0, slopes))

    def solve(self, start: Parameters, names: Sequence[str], rounds: int = 15) -> Parameters:
        """Gauss-Newton steps on the reweighted errors, within a trust region."""
        best, loss = start, self.loss(start)
        least = np.array([_least(name) for name in names])
        for _ in range(rounds if names else 0):
            errors, now = self.errors(best), np.array([best.get(name, 1.0) for name in names])
            slopes, move = self._slopes(best, names, errors), np.zeros(len(names))
            bounds = (
                np.where(least > 0, np.maximum(now / 2, least), 0) - now,
                np.minimum(now + 1, LARGEST - now) + 1e-9,
            )
            for _ in range(5):
                weights = self._weights(errors - slopes @ move)
                # A weak pull toward 1 settles the directions that the data leaves open.
                x = np.vstack([(slopes * weights[..., None]).reshape(-1, len(names)), np.eye(len(names))])
                y = np.append(errors * weights, 1 - now)
                q, r = np.linalg.qr(x)
                move = lsq_linear(r, q.T @ y, bounds, method="bvls").x
            before = loss
            for share in (1, 0.5, 0.2, 0.05):
                trial = best | dict(zip(names, np.maximum(now + share * move, least).tolist(), strict=True))
                if (lower := self.loss(trial)) < loss:
                    best, loss = self._rescaled(trial, lower, names)
                    break
            if before - loss < MIN_GAIN:
                break
        return best

    def is_exact(self, parameters: Parameters) -> bool:
        return self.size(self.errors(parameters)) < 10 * FLOOR

    def unstalled(self, best: Parameters) -> Parameters:
        """Tries each factor far from its value, since small moves can stall short of the answer."""
        family = self.replay.family
        for _ in range(MAX_JUMPS):
            kept = [name for name in best if name != DELAY]
            jumped = self._jump(best, kept)
            if jumped is None and not self.is_exact(best):
                # A factor that stalled near 1 has been pruned.
                covered = {own for name in kept for own in family.members(name)}
                jumped = self._jump(best, [name for name in family.parts if name not in covered])
            if jumped is None:
                break
            best = self.solve(jumped, [name for name in jumped if name != DELAY])
        return best

    def _jump(self, best: Parameters, names: Sequence[str]) -> Parameters | None:
        """The best change of one factor to a far-off value, if it is a clear gain."""
        jumped, lowest = None, self.loss(best) - MIN_JUMP_GAIN
        for name in names:
            now = best.get(name, 1.0)
            far = np.clip([0, now / 2, now * 2, 1], _least(name), LARGEST).tolist()
            for value in dict.fromkeys(far):
                if value != now and (loss := self.loss(best | {name: value})) < lowest:
                    jumped, lowest = best | {name: value}, loss
        return jumped

    def _rescaled(self, best: Parameters, loss: float, names: Sequence[str]) -> tuple[Parameters, float]:
        """Where scaling all masses, motors and damping alike changes nothing, a fit drifts that way."""
        family = self.replay.family
        free = {own: name for name in names for own in family.members(name) if "." in own}
        if not free or len(free) < sum("." in name for name in family.parts):
            return best, loss
        usual = float(np.median([best[name] for name in free.values()]))
        if usual == 0 or 1 / MAX_DRIFT < usual < MAX_DRIFT:
            return best, loss
        back = best | {name: min(best[name] / usual, LARGEST) for name in free.values()}
        return (back, own) if (own := self.loss(back)) < loss + MIN_GAIN else (best, loss)

    def pruned(self, best: Parameters) -> Parameters:
        """The fewest factors that do as well, if the errors are linear around `best`."""
        family = self.replay.family
        every = list(family.parts)
        full = {DELAY: best[DELAY]} | {own: best[name] for name in best for own in family.members(name)}
        errors = self.errors(full)
        slopes, weights = self._slopes(full, every, errors), self._weights(errors)
        x = (slopes * weights[..., None]).reshape(-1, len(every))
        y = (errors * weights).ravel() + x @ np.array([full.get(name, 1.0) - 1 for name in every])
        penalty = max(np.sum((errors * weights) ** 2) * max(0.005, 1 / len(errors)), 1e-5 * (y @ y))
        gram, moments = x.T @ x, x.T @ y

        def fitted(names: list[str]) -> tuple[float, list[str], np.ndarray]:
            groups = np.array([np.isin(every, family.members(name)) for name in names], float).reshape(
                -1, len(every)
            )
            change = np.linalg.lstsq(groups @ gram @ groups.T, groups @ moments)[0]
            return penalty * len(names) - change @ groups @ moments, names, change

        found = []
        for start in self._starts(full):
            path = [fitted(start)]
            while names := path[-1][1]:
                path.append(
                    min((fitted([n for n in names if n != name]) for name in names), key=lambda f: f[0])
                )
            found += path
        _, names, change = min(found, key=lambda f: f[0])
        # Far from `best`, the linear answer is a worse start than the values at hand.
        at_hand = {
            name: float(np.mean([full.get(own, 1.0) for own in family.members(name)])) for name in names
        }
        linear = dict(zip(names, np.clip(1 + change, 0.01, LARGEST).tolist(), strict=True))
        return min(({DELAY: best[DELAY]} | start for start in (at_hand, linear)), key=self.loss)

    def _starts(self, full: Parameters) -> Iterator[list[str]]:
        """Sets to prune from, with each kind of factor either by part or as one for all."""
        family = self.replay.family
        for together in product(*([(), (kind,)] for kind in BY_PART if len(family.members(kind)) > 1)):
            kinds = sum(together, ())
            yield [*kinds, *(name for name in family.parts if name.partition(".")[0] not in kinds)]
        # Scaling all masses, motors and damping alike may change nothing. Then most of them should be 1.
        scaled = {name: full.get(name, 1.0) for name in family.parts if "." in name}
        usual = np.median(list(scaled.values()) or [1])
        yield [name for name in family.parts if abs(scaled.get(name, np.inf) - usual) > MIN_CHANGE * usual]

    def advantage(self, parameters: Parameters, other: Parameters) -> float:
        """By what share `parameters` have the smaller errors, less what could be chance or is negligible."""
        own, others = self.errors(parameters), self.errors(other)
        gains = np.mean((np.abs(others) - np.abs(own)) / self._scales(own), axis=1)
        # A parameter that halves the error is no chance, even if it acts in a few rows alone.
        chance = min(3 * gains.std() / np.sqrt(len(gains)), 1)
        return float(gains.mean() - max(chance, 0.005))

    def confirmed(self, best: Parameters, held: "_Fit") -> Parameters:
        """Without the parameters that held-out rows do not support."""
        best = {name: value for name, value in best.items() if abs(value - (name != DELAY)) >= MIN_CHANGE}
        while best:
            options = ({n: v for n, v in best.items() if n != name} for name in best)
            support, fewer = min(
                ((held.advantage(best, own), own) for own in options), key=lambda pair: pair[0]
            )
            if support > 0:
                break
            best = self.solve(fewer, [name for name in fewer if name != DELAY], rounds=4)
        return {name: round(value, 6) for name, value in best.items()}
