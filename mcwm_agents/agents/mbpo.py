"""MBPO (Janner et al., 2019) as the paper's control."""

from typing import Any, Literal

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.rollouts import ModelBasedConfig, ModelRollouts
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.rules import Rules
from mcwm_agents.world_models.candidates import paper_ensemble


class MBPOConfig(ModelBasedConfig):
    termination: Literal["learned", "rule"] | None = None


class MBPO(EnsembleSAC):
    """Fits an ensemble to target rows, and trains SAC on those and on its one-step rollouts. No simulator."""

    results_version = 2
    config_class = MBPOConfig

    config: MBPOConfig

    def _setup_model(self) -> None:
        super()._setup_model()
        self._build_models()

    def _build_models(self) -> None:
        direct = paper_ensemble("direct", self.config.ensemble, self._model_spec)
        self._rollouts = ModelRollouts({"direct": direct}, self.config, self._progress, self._model_spec)

    def _components(self) -> dict[str, Any]:
        return super()._components() | {"rollouts": self._rollouts}

    def _begin_target(self) -> None:
        super()._begin_target()
        self._build_models()

    def _spent_settings(self) -> tuple[str, ...]:
        return self._rollouts.spent_settings()

    def _check_inputs(self) -> None:
        self._rollouts.check(self._target.rules)

    def _fits_at(self, online_step: int) -> bool:
        return self._rollouts.fits_at(online_step)

    def _after_step(self) -> None:
        rollouts, step = self._rollouts, self._progress.online_step
        if rollouts.fits_at(step) and rollouts.router.selected:
            rollouts.refit(self.replay_buffer, self.logger)
        elif rollouts.fits_at(step):
            self._fit_units()
            rollouts.fit(self.replay_buffer, route="direct")
        if rollouts.imagines_at(step):
            self._imagine()

    def _offline_step(self, step: int) -> None:
        if not self._rollouts.router.selected:
            self._rollouts.fit(self.replay_buffer, route="direct")
        self._rollouts.start_offline_step(step)
        if step % self.config.imagination.every == 0:
            self._imagine()

    def _imagine(self) -> None:
        rules = Rules(terminated=self._target.rules.terminated)
        self._rollouts.imagine(self.replay_buffer, self.actor, rules, self.logger)

    def _update(self, real: Transitions) -> None:
        """One update on real rows, then one on imagined rows, on which the actor's step falls."""
        self._step_learner(real, real)
        if imagined := self._rollouts.draw(len(real)):
            self._step_learner(imagined, imagined, critic_group="imagined")

    def diagnostics(self) -> dict[str, Any]:
        fitted = self._rollouts.router.selected
        return super().diagnostics() | ({"trust": self._rollouts.imagination.describe()} if fitted else {})
