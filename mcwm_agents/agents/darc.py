"""DARC (Eysenbach et al., 2020) on the paper's SAC."""

from dataclasses import replace
from typing import Any

import numpy as np

from mcwm_agents.agents.domain_classifier import ClassifierConfig, DomainClassifier
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.interleaving import InterleavedConfig
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.envs import EnvSource
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.schema import Natural


class DARCClassifierConfig(ClassifierConfig):
    warm_up: Natural = 4_000


class DARCConfig(InterleavedConfig):
    """
    :param classifier: the two domain classifiers, and the updates before their correction is used.
    """

    classifier: DARCClassifierConfig = DARCClassifierConfig()


class DARC(EnsembleSAC):
    """Trains SAC on simulator steps alone, with rewards corrected for how unlike the target each step is."""

    results_version = 2
    config_class = DARCConfig

    config: DARCConfig

    def __init__(self, *args: Any, sim_env: EnvSource | None = None, **kwargs: Any) -> None:
        self._simulator = Simulator(sim_env)
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        stream, scaled = self._streams["classifier"], self.policy.units.scaled
        self._classifier = DomainClassifier(*self._sizes, self.config.classifier, stream, self.device, scaled)

    def _components(self) -> dict[str, Any]:
        return super()._components() | {"classifier": self._classifier}

    def _update_statistics(self, unscaled: Transitions) -> None:
        super()._update_statistics(unscaled)
        self._classifier.observe(self.policy.units.rows_in(unscaled))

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
        correction = self._classifier.log_ratio(rows)
        self._metrics.add("darc/reward_correction", correction.mean())
        return replace(rows, reward=rows.reward + correction)
