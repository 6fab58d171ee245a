"""Replays many steps at once in a MuJoCo model with other parameters."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from mujoco.batch import Batch, SimulationError

from mcwm_agents.diagnosis.parameters import DELAY, Family
from mcwm_agents.diagnosis.replay import EnvReplay
from mcwm_agents.diagnosis.sensors import Sensor, find_sensor
from mcwm_agents.diagnosis.steps import MAX_FITTED_DELAY, Steps
from mcwm_agents.errors import InputError
from mcwm_envs.physics import caught_warnings

CHECKED_ROWS = 200


class NotReplayable(InputError):
    """The simulator's physics cannot be stepped from its observations."""


class PhysicsReplay:
    """Knows only the observed coordinates that read the state, which are `columns`."""

    def __init__(self, replay: EnvReplay) -> None:
        core: Any = replay.env.unwrapped
        if not len(replay.controls):
            raise NotReplayable("the simulator is not a Gymnasium MuJoCo env")
        self.sensors, self.columns = replay.sensors, replay.sensors.columns
        self.family, self._substeps, self.steps = Family(core), core.frame_skip, 0
        model = self.family.model
        self._rest = np.concatenate([model.qpos0, np.zeros(model.nv + model.na)])
        self._find_controls(replay)
        self._check(replay)

    def _find_controls(self, replay: EnvReplay) -> None:
        """Each control is constant, or follows one action, perhaps rescaled, clipped or delayed."""
        own, self._fixed = replay.own, replay.controls[0]
        self._wires: dict[int, Sensor] = {}
        for index in np.flatnonzero(np.ptp(replay.controls, axis=0)):
            control = replay.controls[:, index]
            for source, action in enumerate(own.actions.reshape(len(own), -1).T):
                if abs(np.corrcoef(action, control)[0, 1]) > 0.5 and (
                    wire := find_sensor(action, control[:, None], exact=True)
                ):
                    self._wires[int(index)] = wire._replace(column=source)
                    break
            else:
                raise NotReplayable(f"the simulator's control {index} is not one of its actions")
        self.max_delay = (
            MAX_FITTED_DELAY - max((w.column for w in self._wires.values()), default=0) // own.action.shape[1]
        )

    def _check(self, replay: EnvReplay) -> None:
        """The simulator's own steps must repeat, with no more of their state than is observed."""
        rows = np.flatnonzero(self.sensors.unclipped(replay.own.obs))[:CHECKED_ROWS]
        if not self.columns or len(rows) < 20:
            raise NotReplayable("the simulator's observations do not give its state")
        own = replay.own[rows]
        obs, wanted = (
            self.sensors.observe(states[rows], own.obs) for states in (replay.states, replay.next_states)
        )
        clean = replace(own, obs=obs, next_obs=wanted)
        errors = np.abs(self.errors(clean, {})) / clean.step_size[self.columns]
        if np.quantile(errors.max(axis=1), 0.75) > 0.02:
            raise NotReplayable(
                "the simulator's steps do not repeat from its observations, so some of its state is hidden "
                "or it does more than step its model"
            )

    def predict(self, steps: Steps, parameters: Mapping[str, float]) -> np.ndarray:
        """[s'; r], with each coordinate outside `columns` as it is in `steps`."""
        model = self.family.scaled(parameters)
        batch = Batch(model, len(steps), nthread=1)
        batch.reset(stage=0)
        fields = batch.bind("qpos"), batch.bind("qvel"), batch.bind("act")
        states = np.split(self.sensors.states(steps.obs, self._rest), [model.nq, model.nq + model.nv], axis=1)
        for field, values in zip(fields, states, strict=True):
            field[:] = values
        controls, actions = batch.bind("ctrl"), steps.actions[:, int(parameters.get(DELAY, 0)) :]
        controls[:] = self._fixed
        for index, wire in self._wires.items():
            controls[:, index] = wire.reading(actions.reshape(len(steps), -1)[:, wire.column])
        # Parameters far from the truth may be unstable, which shows as a large error.
        with caught_warnings(), suppress(SimulationError):
            batch.step(nstep=self._substeps)
        self.steps += len(steps)
        return self.sensors.observe(np.nan_to_num(np.hstack(fields)).clip(-1e9, 1e9), steps.outcome)

    def errors(self, steps: Steps, parameters: Mapping[str, float]) -> np.ndarray:
        return (steps.outcome - self.predict(steps, parameters))[:, self.columns]
