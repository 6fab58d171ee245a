"""DARC (Eysenbach et al., 2020) on the paper's SAC."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.darc.classifier import ClassifierConfig, DomainClassifier
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.envs import EnvSource, missing_simulator
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.memory import require_memory
from mcwm_agents.schema import Natural


class DARCConfig(AgentConfig):
    """
    :param sim_steps: uniform random simulator steps before the online phase. By default, as many as the
        initial target rows.
    :param classifier: the two domain classifiers, and the updates before their correction is used.
    """

    sim_steps: Natural | None = None
    classifier: ClassifierConfig = ClassifierConfig()


class DARC(EnsembleSAC):
    """Trains SAC on simulator steps alone, with rewards corrected for how unlike the target each step is.

    Every online target step is matched by one simulator step.
    """

    results_version = 2
    config_class = DARCConfig

    config: DARCConfig
    _simulator: Simulator

    def __init__(self, *args: Any, sim_env: EnvSource | None = None, **kwargs: Any) -> None:
        self._simulator = Simulator(sim_env)
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        stream, scaled = self._streams["classifier"], self.policy.units.scaled
        self._classifier = DomainClassifier(*self._sizes, self.config.classifier, stream, self.device, scaled)
        self._simulator.replay = self._make_replay()

    def _components(self) -> dict[str, Any]:
        return super()._components() | {"classifier": self._classifier}

    def _check_inputs(self) -> None:
        if self._simulator.env is None:
            raise missing_simulator("DARC", self.env)
        if self.config.sim_steps:
            require_memory(f"sim_steps={self.config.sim_steps:,}", self.config.sim_steps, *self._sizes)

    def _spent_settings(self) -> tuple[str, ...]:
        return ("sim_steps",) if self._simulator.steps else ()

    @property
    def _replays(self) -> list[Replay]:
        assert self._simulator.replay is not None
        return [self.replay_buffer, self._simulator.replay]

    def _update_statistics(self, unscaled: Transitions) -> None:
        super()._update_statistics(unscaled)
        self._classifier.observe(self.policy.units.rows_in(unscaled))

    def _fits_at(self, online_step: int) -> bool:
        return online_step >= 1 and not self._simulator.steps

    def _after_step(self) -> None:
        if self._progress.online_step >= 1:
            self._step_simulator(uniform=not self._progress.learns_at(self._progress.online_step))

    def _offline_step(self, step: int) -> None:
        self._step_simulator(uniform=False)

    def _step_simulator(self, uniform: bool) -> None:
        simulator, progress, (_, replay) = self._simulator, self._progress, self._replays
        with self._timer.timed("simulator_steps"):
            initial = progress.initial_rows if self.config.sim_steps is None else self.config.sim_steps
            if initial and not simulator.steps:
                replay.add_rows(simulator.collect_random(initial, self._streams, self._timer, replay))
                self._track_units(replay, initial)
            if simulator.runner is None:
                step = progress.steps + progress.offline_steps
                simulator.start_episode(self._streams.seed(f"simulator from step {step}"))
            stream = self._streams["simulator actions"]
            simulator.step(partial(self.policy.explore, generator=stream, uniform=uniform))
            self._track_units(replay, 1)

    def _draw_real(self, batch_size: int) -> Transitions:
        return self.replay_buffer.draw(batch_size, self._streams["replay"], paired=True)

    def _update(self, real: Transitions) -> None:
        """Target rows train the classifiers and nothing else."""
        classifier, (_, replay) = self._classifier, self._replays
        self._metrics.add(
            "darc/classifier_loss", classifier.train(real, replay.draw(len(real), classifier.generator))
        )
        batch = self._draw(replay, len(real), "simulator replay", self._corrected)
        self._step_learner(batch, batch)

    def _corrected(self, index: np.ndarray) -> Transitions:
        rows = self._replays[1].at(index)
        if self._learner.updates < self.config.classifier.warm_up:
            return rows
        correction = self._classifier.correction(rows)
        self._metrics.add("darc/reward_correction", correction.mean())
        return replace(rows, reward=rows.reward + correction)
