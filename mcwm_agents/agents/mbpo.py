"""The loop that our model-based agents share, and MBPO, which is that loop alone."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.ensemble_sac import EnsembleSAC, log_measured
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError, naming_step
from mcwm_agents.schema import Count, Real, Rows, Section
from mcwm_agents.world_models.confidence import Confidence
from mcwm_agents.world_models.direct import DirectModelConfig, DirectWorld
from mcwm_agents.world_models.imagination import Imagination, RowTests, row_test


class ImaginationConfig(Section):
    every: Count = 250
    rows: Rows = 400
    min_weight: Annotated[Real, Field(ge=0, lt=1)] = 0.01


class MBPOConfig(DirectModelConfig, AgentConfig):
    imagination: ImaginationConfig = ImaginationConfig()


class ModelBased(EnsembleSAC):
    """Fits a world model when the initial phase ends, refits it, and trains on its one-step rollouts."""

    config_class = MBPOConfig
    saved: ClassVar = (*EnsembleSAC.saved, "_world", "_imagination")

    config: MBPOConfig
    _confidence: Confidence | None = None
    _fitted_at = 0
    _rollout_due = True

    def _setup_model(self) -> None:
        super()._setup_model()
        self._build_models()

    def _build_models(self) -> None:
        self._world = self._make_world()
        self._imagination = Imagination(self.config.imagination.min_weight, self._streams["imagination"])

    def _make_world(self) -> DirectWorld:
        return DirectWorld(*self._sizes, self.config, self._streams, self.device, self._dtype)

    def _begin_target(self) -> None:
        super()._begin_target()
        self._build_models()
        self._rollout_due = True

    def _spent_settings(self) -> tuple[str, ...]:
        return ("split.*", "ensemble.epochs", "ensemble.patience") if self._world.selected else ()

    def _check_inputs(self) -> None:
        if not self._world.selected:
            rows = self._rows_for_first_fit
            self.config.split.sizes(rows)
            if self.buffer_size < rows:
                raise InputError(f"buffer_size ({self.buffer_size}) is below the {rows} initial target rows")
        self._rules._check_termination(self.config.termination)

    def _fits_at(self, online_step: int) -> bool:
        if not self._world.selected:
            return online_step >= 0 and self._target_rows_at(online_step) >= self._rows_for_first_fit
        return online_step - self._fitted_at >= self.config.refit.every

    def _after_step(self) -> None:
        step = self._online_step
        if self._fits_at(step):
            with naming_step(self._steps):
                if self._world.selected:
                    self._refit()
                else:
                    self._fit_units()
                    self._fit()
                    self._fitted_at = step if self._earlier_rows else 0
        due = self._rollout_due or step % self.config.imagination.every == 0
        if due and self._world.selected and self._learns_at(step):
            self._imagine()

    def _fit(self) -> None:
        self._world.fit_target(self.replay_buffer.earliest(self._rows_for_first_fit), self._phases)

    def _refit(self) -> None:
        with self._phases.timed("refits"), self._phases.busy("Refitting the world model"):
            errors = self._world.errors(self.replay_buffer.latest(self._online_step - self._fitted_at))
            log_measured(self.logger, "model", {f"fresh_{name}": error for name, error in errors.items()})
            rows = self.replay_buffer.latest(self.config.refit.max_rows)
            self._world.refit(rows, first_row=self._target_rows - len(rows))
        self._fitted_at = self._online_step
        self._imagination.clear()
        self._rollout_due = True

    def _imagine(self) -> None:
        with self._phases.timed("imagination"):
            starts = self.replay_buffer.draw(self.config.imagination.rows, self._imagination.generator).obs
            act = self.policy.actor.act_in_env
            outcome = self._imagination.roll_out(
                starts, act, self._world, self._confidence, self._row_tests()
            )
        self._rollout_due = False
        for name, value in outcome.items():
            self.logger.record_mean(f"trust/{name}", value)

    def _row_tests(self) -> RowTests:
        terminated = (
            row_test(self._rules, "terminated", self._units)
            if self._world.termination is None
            else self._world.termination
        )
        assert terminated is not None
        return RowTests(terminated)

    def _draw_imagined(self, rows: int) -> Transitions | None:
        return self._imagination.draw(rows, self._streams["imagined replay"])

    def _update(self, real: Transitions) -> None:
        """One update on real rows, then one on imagined rows."""
        self._step_learner(real, real)
        if (imagined := self._draw_imagined(len(real))) is not None:
            self._step_learner(imagined, real, critic_group="imagined")

    def diagnostics(self) -> dict[str, Any]:
        trust = {"trust": self._imagination.describe()} if self._world.selected else {}
        return super().diagnostics() | trust


class MBPO(ModelBased):
    """The paper's MBPO control: the direct ensemble, one-step rollouts of weight 1, and no simulator.

    It takes the arguments of `EnsembleSAC`, and the sections that concern its model and rollouts.
    """

    results_version = 1
    _kind = "MBPO"
