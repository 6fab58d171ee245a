"""What MCWMPlus does with each new row, in the simulator and in the target alike."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import update_learning_rate
from torch.optim import Optimizer

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.mcwm_plus.config import MCWMPlusConfig
from mcwm_agents.agents.mcwm_plus.slow_reward import SlowReward
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.sac.learner import CostedLearner
from mcwm_agents.sac.policy import NormalisedPolicy
from mcwm_agents.world_models.base import CandidateFactory
from mcwm_agents.world_models.imagination import Imagination, RowTest, RowTests, row_test
from mcwm_agents.world_models.rerouted import Rerouter


class PlusLoop(EnsembleSAC):
    """Refits the world model, imagines, and updates on batches of real and imagined rows."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": NormalisedPolicy}
    config_class = MCWMPlusConfig
    saved: ClassVar = (*EnsembleSAC.saved, "_world", "_imagination", "_slow_reward")
    _learner_class = CostedLearner

    config: MCWMPlusConfig
    policy: NormalisedPolicy
    candidates: Mapping[str, CandidateFactory] | None
    _learner: CostedLearner
    # How many rows the present domain had given at the last refit.
    _fitted_rows = 0

    def _setup_model(self) -> None:
        super()._setup_model()
        config, streams = self.config, self._streams
        self._world = Rerouter(
            *self._sizes, config, streams, self.device, self._dtype, self.candidates, self._units
        )
        self._imagination = Imagination(0.0, streams["imagination"])
        self._slow_reward = SlowReward(config.slow_reward, self._sizes[1], self.device)

    @property
    @abstractmethod
    def _replay(self) -> Replay:
        """The rows of the present domain."""

    @abstractmethod
    def _train_world(self, rows: Transitions, first_row: int) -> None: ...

    @property
    def _replays(self) -> list[Replay]:
        return [self._replay]

    def _observe(self, unscaled: Transitions) -> None:
        """The policy's statistics move at each refit instead."""

    def _refit_due(self, row_count: int, first_at: int) -> bool:
        return row_count >= (self._fitted_rows + self.config.refit.every if self._fitted_rows else first_at)

    def _refit(self, row_count: int) -> None:
        """`row_count` is how many rows the present domain has given."""
        rows = self._replay.latest(self.config.refit.max_rows)
        self.policy.add_observations(self._replay.latest(row_count - self._fitted_rows).obs)
        self._slow_reward.refit(rows)
        self._train_world(self._slow_reward.relabel_consecutive(rows), row_count - len(rows))
        if self._termination_rule is None:
            with self._phases.timed("refits"):
                self._world.learn_termination(rows, row_count - len(rows))
        self._fitted_rows = row_count
        self._imagine()

    @property
    def _termination_rule(self) -> RowTest | None:
        return (
            None if self.config.termination == "learned" else row_test(self._rules, "terminated", self._units)
        )

    def _imagine(self) -> None:
        config, imagination = self.config.imagination, self._imagination
        if config.share == 0:
            return
        violation = row_test(self._rules, "violation", self._units)
        tests = RowTests(self._termination_rule or self._world.termination, violation)
        with self._phases.timed("imagination"):
            imagination.keep_latest((config.rounds - 1) * config.rows)
            starts = self._replay.draw(config.rows, imagination.generator).obs
            outcome = imagination.roll_out(starts, self.policy.actor.act_in_env, self._world, None, tests)
        self.logger.record_mean("trust/non_finite_rate", outcome["non_finite_rate"])

    def _draw_real(self, batch_size: int) -> Transitions:
        if not self._slow_reward.active:
            return self._replay.draw(batch_size, self._streams["replay"])
        return self._slow_reward.relabel(
            *self._replay.draw_with_previous(batch_size, self._streams["replay"])
        )

    def _update_learning_rate(self, optimizers: list[Optimizer] | Optimizer) -> None:
        """The rate falls over the online target steps, so that the last policy is a settled one."""
        progress = min(max(self._online_step / self._horizon, 0), 1)
        rate = self.lr_schedule(self._current_progress_remaining) * (1 - self.config.annealing * progress)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _update(self, real: Transitions) -> None:
        count = round(len(real) * self.config.imagination.share)
        imagined = self._imagination.draw(count, self._streams["imagined replay"])
        batch = self._slow_reward.with_level(
            real if imagined is None else Transitions.join(real[count:], imagined)
        )
        self._step_learner(batch, batch)
