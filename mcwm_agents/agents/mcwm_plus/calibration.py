"""The simulator with fitted physical parameters, as a candidate that the router may deploy."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from mcwm_agents.data.logs.episodes import chained
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import joint
from mcwm_agents.diagnosis.calibrated import Calibrated
from mcwm_agents.diagnosis.identify import identify
from mcwm_agents.diagnosis.parameters import DELAY
from mcwm_agents.diagnosis.physics import NotReplayable, PhysicsReplay
from mcwm_agents.diagnosis.replay import EnvReplay
from mcwm_agents.diagnosis.steps import Steps
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.schema import Count, Section
from mcwm_agents.world_models.base import ModelSpec, Prediction, Predictor
from mcwm_agents.world_models.splits import Split
from mcwm_agents.world_models.stepped import SteppedEnsemble

# The simulator's random steps, from which its sensors and controls are found.
PROBE_STEPS = 1_000
# A larger change in a parameter makes the rows of the earlier calibration stale.
STALE_CHANGE = 0.05


class CalibrationConfig(Section):
    steps: Count = 50_000
    initial_steps: Count = 1_000


class CalibratedSimulator:
    """It is judged by replaying calibration rows. Imagination uses `model`, which learns from its steps."""

    state_keys = ("parameters", "rounds", "fit_steps", "simulator", "model", "steps", "rows", "fitted_rows")

    def __init__(self, model: SteppedEnsemble, fallback: Predictor, replay: Replay, spec: ModelSpec) -> None:
        self.model, self._fallback, self._spec = model, fallback, spec
        self.simulator = Simulator(None)
        self.simulator.replay = replay
        self._physics: PhysicsReplay | None = None
        self.fit_steps = 0
        self.begin_target()

    def begin_target(self) -> None:
        self.parameters: dict[str, float] = {}
        self.rounds: list[dict[str, Any]] = []
        # Steps for this target, and the rows under these parameters: now, and at the model's last fit.
        self.steps = self.rows = self.fitted_rows = 0

    @property
    def is_open(self) -> bool:
        return self.simulator.env is not None

    def open(self, env: gym.Env, original: gym.Env) -> None:
        """`env` is a new instance of the simulator `original`, which is left as it is."""
        try:
            self._physics = PhysicsReplay(EnvReplay(original, PROBE_STEPS, self._spec.streams.seed("probe")))
        except NotReplayable as error:
            env.close()
            raise InputError(f"calibrate=True cannot fit this simulator: {error}") from error
        self.simulator.own(Calibrated(env, self._physics.family, self.parameters))
        self.fit_steps = self.fit_steps or PROBE_STEPS

    def _steps(self, split: Split) -> Steps:
        """The split's rows in the env's units and in their order, each with its episode's earlier actions."""
        rows = self._spec.units.rows_out(split.rows)
        ends = rows.terminated.cpu().numpy()
        arrays = {"observations": rows.obs.cpu().numpy(), "next_observations": rows.next_obs.cpu().numpy()}
        order = np.concatenate(chained(arrays | {"terminals": ends, "timeouts": ends}))
        return Steps.from_rows(rows[torch.as_tensor(order)])[np.argsort(order)]

    def fit(self, split: Split) -> None:
        """Parameters that do not explain the gap are not used, which leaves the simulator as it was."""
        physics, env = self._physics, self.simulator.env
        assert physics is not None and isinstance(env, Calibrated)
        steps = self._steps(split)[np.setdiff1d(np.arange(len(split.rows)), split.calibration_index)]
        count, before = split.first_row + len(split.rows), physics.steps
        draw = np.random.default_rng(self._spec.streams.seed(f"calibration at {count}"))
        found = identify(physics, steps[np.argsort(steps.number)], draw)
        new, old = found.best if found and found.accepted else {}, self.parameters
        if any(abs(new.get(name, 1) - old.get(name, 1)) > STALE_CHANGE for name in new | old) or (
            new.get(DELAY) != old.get(DELAY)
        ):
            self.rows = self.fitted_rows = 0
        self.parameters, self.fit_steps = new, self.fit_steps + physics.steps - before
        self.rounds.append({"target_rows": count, "parameters": new, "explained": found and found.explained})
        env.calibrate(new)

    def refit(self, split: Split, outdated: bool = False) -> Split:
        # Between routings the parameters stand.
        return split

    def replayed(self, split: Split, index: Tensor, learned: Tensor) -> Tensor:
        """[s'; r] for those rows. What physics cannot give comes from `learned`, and so decides nothing."""
        assert self._physics is not None
        physics, steps = self._physics, self._steps(split)[index.numpy()]
        predicted = torch.as_tensor(physics.predict(steps, self.parameters)[:, :-1], device=learned.device)
        known = np.outer(
            physics.sensors.unclipped(steps.obs), np.isin(range(self._spec.obs_size), physics.columns)
        )
        self.fit_steps += len(steps)
        state = (
            self._spec.units.obs_in(predicted)
            .float()
            .where(torch.as_tensor(known, device=learned.device), learned[:, :-1])
        )
        return joint(state, learned[:, -1])

    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        return (self.model if self.fitted_rows else self._fallback).predict(obs, action, generator)

    def describe(self) -> dict[str, Any]:
        return {
            "parameters": dict(self.parameters),
            "steps": self.simulator.steps,
            "rounds": list(self.rounds),
        }
