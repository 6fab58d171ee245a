"""H2O (Niu et al., 2022): logged target rows, and a simulator that is distrusted where it is wrong."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from mcwm_agents.agents.domain_classifier import ClassifierConfig, DomainClassifier
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.interleaving import Interleaving
from mcwm_agents.agents.odrl_sac import ODRLConfig
from mcwm_agents.data.returns import n_step_rows
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.envs import EnvSource
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.sac.learner import Learner
from mcwm_agents.schema import Count, Layers, NonNegative, Positive
from mcwm_agents.streams import noise_like

WEIGHT_BOUNDS = (1e-5, 1.0)
# The authors' lower bound is 1e-45, which float32 holds only as a denormal number.
GAP_BOUNDS = (1e-30, 10.0)
MAX_VALUE_GAP = 1_000.0
JITTERED_COPIES = 10


class H2OClassifierConfig(ClassifierConfig):
    hidden: Layers = (256, 256)
    noise: NonNegative = 0.1


class H2OConfig(ODRLConfig):
    """
    :param conservatism: c, the weight of the term that lowers values where the simulator is most wrong.
    :param classifier: the two domain classifiers.
    """

    ent_coef: str | Positive = "auto_1.0"
    offline_steps: Count | None = 20_000
    conservatism: NonNegative = 0.01
    classifier: H2OClassifierConfig = H2OClassifierConfig()


@dataclass(frozen=True)
class GapWeighted(Transitions):
    """`gap_share` is ω: it sums to 1 over the simulator's rows, and is 0 for the target's."""

    gap_share: Tensor


class H2OLearner(Learner):
    config: H2OConfig

    def critic_target(self, batch: Transitions, reward: Tensor, action: Tensor, log_prob: Tensor) -> Tensor:
        """The backup has no entropy term."""
        return super().critic_target(batch, reward, action, torch.zeros_like(log_prob))

    def critic_penalty(self, batch: Transitions, q: Tensor) -> Tensor:
        """c·(log Σ ω·exp Q − mean Q over target rows), halved since the errors are one mean and not two."""
        assert isinstance(batch, GapWeighted)
        is_real = (batch.gap_share == 0).float()
        gap = (q + batch.gap_share.log()).logsumexp(-1) - q @ is_real / is_real.sum()
        own = self.config.conservatism / 2 * gap.clamp(-MAX_VALUE_GAP, MAX_VALUE_GAP).mean()
        return own if (spread := super().critic_penalty(batch, q)) is None else own + spread


class H2O(EnsembleSAC):
    """Pooled SAC that gives less weight and lower values to simulator steps that look unlike the target.

    As published, it is given `target_data` and takes no target step: that is `learn(0)`.
    """

    results_version = 1
    config_class = H2OConfig
    _learner_class = H2OLearner

    config: H2OConfig
    _interleaving: Interleaving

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

    def _update(self, real: Transitions) -> None:
        classifier, replay, count = self._classifier, self._interleaving.replay, len(real) // 2
        steps = (source.draw(count, classifier.generator, paired=True) for source in self._replays)
        self._metrics.add("h2o/classifier_loss", classifier.train(*steps))

        index = replay.positions(count, self._streams["simulator replay"])
        weight, gap = self._judged(replay.at(index), real.obs.std(0))
        simulated = n_step_rows(replay, index, replay.at, self.config.n_steps, self.config.gamma)
        rows = Transitions.join(real[count:], replace(simulated, weight=weight))
        batch = GapWeighted(
            **vars(rows), gap_share=torch.cat([gap.new_zeros(len(real) - count), gap / gap.sum()])
        )
        self._metrics.add("h2o/simulator_weight", weight.mean())
        self._step_learner(batch, rows)

    def _judged(self, steps: Transitions, spread: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's p_target / p_simulator, and u, which estimates the KL divergence at its (s, a)."""
        classifier, copies = self._classifier, Transitions.join(*[steps] * JITTERED_COPIES)
        jitter = spread * noise_like(copies.next_obs, classifier.generator)
        nearby = classifier.log_ratio(replace(copies, next_obs=copies.next_obs + jitter))
        gap = -nearby.view(JITTERED_COPIES, -1).mean(0)
        return classifier.log_ratio(steps).exp().clamp(*WEIGHT_BOUNDS), gap.clamp(*GAP_BOUNDS)
