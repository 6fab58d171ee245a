"""MC-WM: the model-based loop, with a routed world model, trust and a violation cost wired in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.ensemble_sac import log_measured
from mcwm_agents.agents.mbpo import MBPOConfig, ModelBased
from mcwm_agents.agents.settings import RESIDUAL_FIRST_FIT
from mcwm_agents.data.datasets import DataSource
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.interaction import envs
from mcwm_agents.interaction.config import RestorationConfig
from mcwm_agents.memory import require_memory
from mcwm_agents.sac.policy import EnsembleSACPolicy
from mcwm_agents.schema import Count, Fraction, NonNegative, Positive, Real, Section
from mcwm_agents.world_models.base import CandidateFactory
from mcwm_agents.world_models.confidence import Confidence, ConfidenceConfig
from mcwm_agents.world_models.imagination import RowTests, row_test
from mcwm_agents.world_models.router import RoutedModelConfig, Router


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


class MCWMConfig(RoutedModelConfig, MBPOConfig):
    sim_steps: Count = 50_000
    predicates: bool = True
    confidence: ConfidenceConfig | None = ConfidenceConfig()
    violation_cost: ViolationCostConfig | None = ViolationCostConfig()
    actor_route: ActorRouteConfig | None = ActorRouteConfig()
    restoration: RestorationConfig | None = RestorationConfig()


_DEFAULT = MCWMConfig()


class MCWM(ModelBased):
    """Fits a corrected simulator and a direct model, deploys the one of lower calibration risk, and trains
    SAC on real and trust-weighted imagined steps.

    It takes every argument of `EnsembleSAC`, and the sections of `docs/configuration.md`.

    :param sim_env: the simulator, as an env, an id or a factory. A task of the suite brings its own.
    :param sim_data: logged simulator transitions, used in place of `sim_env` and `sim_steps`.
    :param sim_steps: uniform random simulator steps, taken at the end of the initial phase.
    :param route: "auto", or a candidate's name to force the deployment. All are fitted either way.
    :param candidates: factories of further world models to route among, by name.
    """

    results_version = 1
    config_class = MCWMConfig
    saved: ClassVar = (*ModelBased.saved, "_confidence")
    _rebuilt: ClassVar = (*ModelBased._rebuilt, "_sim_rows", "sim_data")
    _kind = "MCWM"
    _load_arguments: ClassVar = (*ModelBased._load_arguments, "sim_env", "sim_data", "candidates")

    config: MCWMConfig
    _world: Router

    def __init__(
        self,
        policy: str | type[EnsembleSACPolicy],
        env: envs.EnvSource | None,
        *args: Any,
        sim_env: envs.EnvSource | None = None,
        sim_data: DataSource | None = None,
        sim_steps: int = _DEFAULT.sim_steps,
        initial_steps: int = _DEFAULT.initial_steps,
        route: str = _DEFAULT.route,
        candidates: Mapping[str, CandidateFactory] | None = None,
        **kwargs: Any,
    ) -> None:
        if sim_env is not None and sim_data is not None:
            raise InputError("pass sim_env or sim_data, and not both")
        self.sim_env, self.sim_data, self.candidates = sim_env, sim_data, candidates
        self._sim_is_logged = self._keeps_simulator_model = False
        self._weight_summary: dict[str, float] | None = None
        self._names: tuple[list[str], list[str]] = [], []
        super().__init__(
            policy, env, *args, sim_steps=sim_steps, initial_steps=initial_steps, route=route, **kwargs
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        self._sim_rows = None if self.sim_data is None else self._load_rows(self.sim_data, "sim_data").rows
        self._sim_is_logged |= self._sim_rows is not None

    def _build_models(self) -> None:
        super()._build_models()
        self._confidence = None
        if self.config.confidence is not None:
            stream = self._streams["trust"]
            self._confidence = Confidence(*self._sizes, self.config.confidence, stream, self.device)

    def _make_world(self) -> Router:
        return Router(
            *self._sizes, self.config, self._streams, self.device, self._dtype, self.candidates, self._units
        )

    def _attach(self, env: VecEnv) -> None:
        super()._attach(env)
        self._companions.find_simulator(env, self.sim_env)
        self._names = envs.coordinate_names(env)

    def _begin_target(self) -> None:
        old = self._world
        super()._begin_target()
        self._world.simulator.load_state_dict(old.simulator.state_dict())
        self._keeps_simulator_model |= bool(old.selected)
        self._weight_summary = None

    @property
    def _needs_simulator(self) -> bool:
        """On a later target, the simulator's model is fitted again only if a simulator is named."""
        return not self._keeps_simulator_model or self.sim_env is not None or self._sim_rows is not None

    def _spent_settings(self) -> tuple[str, ...]:
        own = "sim_steps", *RESIDUAL_FIRST_FIT
        return (*super()._spent_settings(), *own) if self._world.selected else ()

    def _check_inputs(self) -> None:
        super()._check_inputs()
        config, selected = self.config, self._world.selected
        if selected:
            if config.route not in ("auto", selected):
                raise InputError(f"route={config.route!r} comes too late: {selected!r} is deployed")
            return
        if self._sim_rows is not None:
            config.refit.require_holdout("the rows of sim_data", len(self._sim_rows))
        elif not self._needs_simulator:
            pass
        elif self._sim_is_logged and self.sim_env is None:
            raise InputError("this agent was given sim_data and has not used it yet: pass it to `load` again")
        elif self._simulator is None:
            raise envs.missing_simulator("MCWM", self.env, " or sim_data (--sim-data)")
        else:
            config.refit.require_holdout("sim_steps", config.sim_steps)
            require_memory(f"sim_steps={config.sim_steps:,}", config.sim_steps, *self._sizes)
        # The first fit is in float64.
        self._world.check_library(max(2 * self._initial_rows, min(config.refit.max_rows, self.buffer_size)))

    def _fit(self) -> None:
        world = self._world
        if self._needs_simulator:
            simulated = self._sim_rows
            if simulated is None:
                assert self._simulator is not None
                with self._phases.timed("simulator_steps"):
                    simulated = self._random_simulator_rows(self._simulator, self.config.sim_steps)
            self._simulator_steps += len(simulated)
            if self._units.cover(simulated):
                self._validator.doubt()
            world.fit_simulator(self._units.rows_in(simulated), self._phases)
        super()._fit()
        self._sim_rows = None
        log_measured(self.logger, "route", world.named_risks())
        log_measured(
            self.logger, "route", {"rmse_ratio": world.rmse_ratio, "direct": int(world.selected == "direct")}
        )

    def _refit(self) -> None:
        super()._refit()
        self._train_confidence()

    def _train_confidence(self) -> None:
        confidence = self._confidence
        if confidence is None:
            return
        with self._phases.timed("confidence"):
            rows = self.replay_buffer.subset(confidence.config.rows, confidence.generator)
            loss = confidence.train(rows, self._world, self.policy.actor.act_in_env)
            probe = self.replay_buffer.earliest(confidence.config.diagnostic_rows)
            spread = self._world.predict(probe.obs, probe.action).spread
            weights = confidence.weights(probe.obs, probe.action, spread)
        self._weight_summary = {
            name: getattr(weights, name)().item() for name in ("mean", "min", "median", "max")
        }
        self._record_finite("trust/loss", loss)
        log_measured(self.logger, "trust", {"error_scale": confidence.error_scale})

    def _imagine(self) -> None:
        if self._confidence is not None and self._confidence.rounds == 0:
            self._train_confidence()
        super()._imagine()

    def _row_tests(self) -> RowTests:
        violation, plausible = (
            row_test(self._rules, name, self._units) for name in ("violation", "plausible")
        )
        return replace(
            super()._row_tests(), violation=violation, plausible=plausible if self.config.predicates else None
        )

    @property
    def _actor_mixes(self) -> bool:
        return self.config.actor_route is not None and self.config.actor_route.mixes(self._world.rmse_ratio)

    def _update(self, real: Transitions) -> None:
        ramp = self.config.violation_cost if self._violations.measured else None
        cost = 0.0 if ramp is None else ramp.at(self._online_step / self._horizon)
        self.logger.record("train/violation_cost", cost)
        imagined, actor_batch = self._draw_imagined(len(real)), real
        if imagined is not None and self.config.actor_route is not None and self._actor_mixes:
            rows = round(len(real) * self.config.actor_route.imagined_share)
            actor_batch = Transitions.join(real[rows:], imagined[:rows])
        self._step_learner(real.charged(cost), actor_batch)
        if imagined is not None:
            self._step_learner(imagined.charged(cost), actor_batch, critic_group="imagined")

    def diagnostics(self) -> dict[str, Any]:
        facts, world = super().diagnostics(), self._world
        if not world.selected:
            return facts
        return facts | {
            "route": {
                "selected": world.selected,
                "forced": self.config.route != "auto",
                **world.named_risks(),
                "rmse_ratio": world.rmse_ratio,
                "actor_batch": "mixed" if self._actor_mixes else "real",
            },
            "residual": {
                "backend": self.config.residual.backend,
                "calibration_rmse": world.residual_rmse,
                **world.residual.describe([*self._names[0], *self._names[1]]),
            },
            "trust": {"replay_weights": self._weight_summary, **facts["trust"]},
        }

    def equations(self) -> str:
        """The residual candidate's sparse correction, as Python in named, unscaled coordinates."""
        return self._world.equations(*self._names, f"at online step {self._fitted_at}")
