"""MC-WM: routes between a corrected simulator and a direct model, and trusts each imagined step by weight."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.rollouts import ModelBasedConfig, ModelRollouts
from mcwm_agents.agents.settings import RESIDUAL_FIRST_FIT, FixedInput
from mcwm_agents.data.logs.sources import DataSource
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.config import RestorationConfig
from mcwm_agents.interaction.envs import EnvSource, missing_simulator
from mcwm_agents.interaction.logs import log_finite, log_measured
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.memory import require_memory
from mcwm_agents.schema import Count, Fraction, NonNegative, Positive, Real, Section
from mcwm_agents.world_models.base import CandidateFactory, state_rmse
from mcwm_agents.world_models.candidates import (
    RoutingConfig,
    paper_ensemble,
    residual_equations,
    routed_candidates,
)
from mcwm_agents.world_models.confidence import Confidence, ConfidenceConfig
from mcwm_agents.world_models.router import Router


class ViolationCostConfig(Section):
    final: NonNegative = 10.0
    start: Annotated[Real, Field(ge=0, lt=1)] = 0.5

    def at(self, progress: float) -> float:
        """λ once the share `progress` of the online steps is done."""
        return self.final * min(max((progress - self.start) / (1 - self.start), 0.0), 1.0)


class ActorRouteConfig(Section):
    min_ratio: NonNegative = 1.5
    max_ratio: Positive | None = None
    imagined_share: Fraction = 0.5

    def mixes(self, ratio: float) -> bool:
        return ratio >= self.min_ratio and (self.max_ratio is None or ratio < self.max_ratio)


class MCWMConfig(RoutingConfig, ModelBasedConfig):
    """
    :param sim_data: logged simulator transitions, used in place of `sim_env` and `sim_steps`.
    :param sim_steps: uniform random simulator steps, taken at the end of the initial phase.
    :param predicates: whether the `plausible` rule screens imagined rows.
    :param confidence: the critic that weights imagined rows, or None for a weight of 1.
    :param violation_cost: the cost on violations, which ramps up late in training, or None.
    :param actor_route: when the actor trains on imagined rows too, or None for never.
    """

    sim_steps: Count = 50_000
    predicates: bool = True
    confidence: ConfidenceConfig | None = ConfidenceConfig()
    violation_cost: ViolationCostConfig | None = ViolationCostConfig()
    actor_route: ActorRouteConfig | None = ActorRouteConfig()
    restoration: RestorationConfig | None = RestorationConfig()


class FitRecord:
    """The results of fitting that the models themselves do not hold."""

    state_keys = ("rmse_ratio", "residual_rmse", "replay_weights", "from_sim_data", "has_sim_model")

    # ϱ: the simulator model's error on the calibration rows, over the residual's.
    rmse_ratio = residual_rmse = 0.0
    replay_weights: dict[str, float] | None = None
    # `has_sim_model` says that an earlier target has left a fitted model of the simulator.
    from_sim_data = has_sim_model = False


class MCWM(EnsembleSAC):
    """Fits a corrected simulator and a direct model, deploys the one of lower calibration risk, and trains
    SAC on real and trust-weighted imagined steps.

    A section takes a mapping, in which anything left out keeps its default. `docs/method.md` lists the keys.
    """

    results_version = 2
    config_class = MCWMConfig

    config: MCWMConfig
    sim_data, candidates = FixedInput(), FixedInput()
    _simulator: Simulator
    _confidence: Confidence | None = None
    # The rows of `sim_data`, until they are used.
    _sim_rows: Transitions | None = None

    def __init__(
        self,
        *args: Any,
        sim_env: EnvSource | None = None,
        sim_data: DataSource | None = None,
        candidates: Mapping[str, CandidateFactory] | None = None,
        **kwargs: Any,
    ) -> None:
        if sim_env is not None and sim_data is not None:
            raise InputError("pass sim_env or sim_data, and not both")
        self._simulator, self.sim_data, self.candidates = Simulator(sim_env), sim_data, candidates
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._fit_record = FitRecord()
        self._build_models()
        if self.sim_data is not None:
            self._sim_rows = self._load_rows(self.sim_data, "sim_data").rows

    def _build_models(self) -> None:
        config, spec = self.config, self._model_spec
        self._sim_model, direct = (
            paper_ensemble(name, config.ensemble, spec) for name in ("simulator", "direct")
        )
        candidates = routed_candidates(
            self._sim_model, config.residual, {"direct": direct}, self.candidates, spec
        )
        self._rollouts = ModelRollouts(candidates, config, self._progress, spec)
        if config.confidence is not None:
            self._confidence = Confidence(
                *self._sizes, config.confidence, self._streams["trust"], self.device
            )

    def _components(self) -> dict[str, Any]:
        models = {"sim_model": self._sim_model, "rollouts": self._rollouts, "confidence": self._confidence}
        return super()._components() | models | {"fit": self._fit_record}

    @property
    def _router(self) -> Router:
        return self._rollouts.router

    # The algorithm.

    def _fits_at(self, online_step: int) -> bool:
        return self._rollouts.fits_at(online_step)

    def _after_step(self) -> None:
        rollouts, step = self._rollouts, self._progress.online_step
        if rollouts.fits_at(step) and self._router.selected:
            rollouts.refit(self.replay_buffer, self.logger)
            self._train_confidence()
        elif rollouts.fits_at(step):
            self._route()
        if rollouts.imagines_at(step):
            self._imagine()

    def _offline_step(self, step: int) -> None:
        if not self._router.selected:
            self._route()
        if self._rollouts.start_offline_step(step):
            self._train_confidence()
        if step % self.config.imagination.every == 0:
            self._imagine()

    def _imagine(self) -> None:
        if self._confidence is not None and self._confidence.rounds == 0:
            self._train_confidence()
        rules = self._target.rules if self.config.predicates else replace(self._target.rules, plausible=None)
        self._rollouts.imagine(self.replay_buffer, self.actor, rules, self.logger, self._confidence)

    def _fit_sim_model(self) -> None:
        if not self._needs_simulator:
            return
        rows, units = self._sim_rows, self.policy.units
        if rows is None:
            with self._timer.timed("simulator_steps"):
                rows = self._simulator.collect_random(
                    self.config.sim_steps, self._streams, self._timer, self.replay_buffer
                )
        else:
            self._simulator.steps += len(rows)
        if units.cover(rows):
            self._validator.mark_stale()
        self._sim_model.fit_simulator(units.rows_in(rows), self.config.refit.holdout_every, self._timer)

    def _route(self) -> None:
        self._fit_units()
        self._fit_sim_model()
        router, record = self._router, self._fit_record
        calibration = self._rollouts.fit(self.replay_buffer, self.config.route).calibration
        record.residual_rmse = state_rmse(router.candidates["residual"], calibration)
        # The floor keeps ϱ finite when the residual is exact.
        record.rmse_ratio = state_rmse(self._sim_model, calibration) / max(record.residual_rmse, 1e-12)
        self._sim_rows = None
        outcome = {"rmse_ratio": record.rmse_ratio, "direct": int(router.selected == "direct")}
        log_measured(self.logger, "route", router.named_risks() | outcome)

    def _train_confidence(self) -> None:
        if (confidence := self._confidence) is None:
            return
        with self._timer.timed("confidence"):
            rows = self.replay_buffer.subset(confidence.config.rows, confidence.generator)
            loss = confidence.train(rows, self._router, self.actor.act_in_env)
            probe = self.replay_buffer.earliest(confidence.config.diagnostic_rows)
            weights = confidence.weights(
                probe.obs, probe.action, self._router.predict(probe.obs, probe.action).spread
            )
        self._fit_record.replay_weights = {
            name: getattr(weights, name)().item() for name in ("mean", "min", "median", "max")
        }
        log_finite(self.logger, "trust/loss", loss, self._progress.steps)
        self.logger.record("trust/error_scale", confidence.error_scale)

    @property
    def _actor_mixes(self) -> bool:
        return self.config.actor_route is not None and self.config.actor_route.mixes(
            self._fit_record.rmse_ratio
        )

    def _update(self, real: Transitions) -> None:
        """One update on real rows and one on imagined rows, each with the violation cost charged."""
        # Before any step, only the logged rows can say whether there is a signal.
        ramp = self.config.violation_cost if self._violations.measured or not self._progress.taken else None
        cost = 0.0 if ramp is None else ramp.at(self._progress.share_done)
        self.logger.record("train/violation_cost", cost)
        imagined, actor_batch = self._rollouts.draw(len(real)), real
        if imagined is not None and self.config.actor_route is not None and self._actor_mixes:
            rows = round(len(real) * self.config.actor_route.imagined_share)
            actor_batch = Transitions.join(real[rows:], imagined[:rows])
        self._step_learner(real.charged(cost), actor_batch)
        if imagined is not None:
            self._step_learner(imagined.charged(cost), actor_batch, critic_group="imagined")

    # Checks, a new target, and reports.

    @property
    def _needs_simulator(self) -> bool:
        """On a later target, the simulator's model is fitted again only if a simulator is named."""
        return not self._fit_record.has_sim_model or self.sim_env is not None or self._sim_rows is not None

    def _check_inputs(self) -> None:
        config, router, record = self.config, self._router, self._fit_record
        router.require_code()
        router.check_route(config.route)
        self._rollouts.check(self._target.rules)
        if router.selected:
            if config.route not in ("auto", router.selected):
                raise InputError(f"route={config.route!r} comes too late: {router.selected!r} is deployed")
            return
        if self._sim_rows is not None:
            record.from_sim_data = True
            config.refit.require_holdout("the rows of sim_data", len(self._sim_rows))
        elif self._needs_simulator:
            if record.from_sim_data and self.sim_env is None:
                raise InputError(
                    "this agent was given sim_data and has not used it yet: pass it to `load` again"
                )
            if self._simulator.env is None:
                raise missing_simulator("MCWM", self.env, " or sim_data (--sim-data)")
            config.refit.require_holdout("sim_steps", config.sim_steps)
            require_memory(f"sim_steps={config.sim_steps:,}", config.sim_steps, *self._sizes)
        # The first fit is in float64.
        rows = max(2 * self._progress.initial_rows, min(config.refit.max_rows, self.buffer_size))
        router.candidates["residual"].check_size(rows)

    def _settings_changed(self, old: AgentConfig) -> None:
        super()._settings_changed(old)
        self._router.check_route(self.config.route)

    def _spent_settings(self) -> tuple[str, ...]:
        return self._rollouts.spent_settings("sim_steps", *RESIDUAL_FIRST_FIT)

    def _begin_target(self) -> None:
        super()._begin_target()
        self._router.require_code()
        record, sim_model = self._fit_record, self._sim_model
        record.has_sim_model |= bool(self._router.selected)
        record.replay_weights = None
        self._build_models()
        self._sim_model.load_state_dict(sim_model.state_dict())

    def diagnostics(self) -> dict[str, Any]:
        router, record = self._router, self._fit_record
        if not router.selected:
            return super().diagnostics()
        actor_batch = "mixed" if self._actor_mixes else "real"
        return super().diagnostics() | {
            "route": router.describe(self.config.route)
            | {"rmse_ratio": record.rmse_ratio, "actor_batch": actor_batch},
            "trust": {"replay_weights": record.replay_weights, **self._rollouts.imagination.describe()},
            "residual": {
                "backend": self.config.residual.backend,
                "calibration_rmse": record.residual_rmse,
                **router.candidates["residual"].describe([*self._target.names[0], *self._target.names[1]]),
            },
        }

    def equations(self) -> str:
        """The residual candidate's sparse correction, as Python in named, unscaled coordinates."""
        last_fit = f"at online step {self._rollouts.fitted_at}"
        return residual_equations(self._router, self.policy.units, self._target.names, last_fit)
