"""The world model of MCWMPlus: the simulator's ensemble, and then a route that is chosen repeatedly."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from stable_baselines3.common.logger import Logger

from mcwm_agents.agents.mcwm_plus.calibration import CalibratedSimulator
from mcwm_agents.agents.mcwm_plus.config import MCWMPlusConfig
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.interaction.rules import Rules
from mcwm_agents.sac.networks import Actor
from mcwm_agents.world_models.base import CandidateFactory, ModelSpec, state_rmse
from mcwm_agents.world_models.candidates import routed_candidates
from mcwm_agents.world_models.imagination import Imagination, RowTests
from mcwm_agents.world_models.router import Router
from mcwm_agents.world_models.splits import PeriodicSplitter
from mcwm_agents.world_models.stepped import SteppedEnsemble
from mcwm_agents.world_models.termination import TerminationHead


class ReroutedModel:
    """In each method, `rows` are the latest of the `count` rows that the present domain has given."""

    # The simulator's model and the termination head are saved apart, since `pretrained` takes only those.
    state_keys = ("router", "imagination", "fitted_rows")

    def __init__(
        self,
        config: MCWMPlusConfig,
        factories: Mapping[str, CandidateFactory] | None,
        spec: ModelSpec,
        make_replay: Callable[[], Replay],
    ) -> None:
        self.config, self._spec = config, spec
        self.sim_model = SteppedEnsemble("simulator", config.ensemble, spec)
        ensembles: dict[str, Any] = {
            "tuned": SteppedEnsemble("tuned", config.ensemble, spec, start=self.sim_model),
            "direct": SteppedEnsemble("direct", config.ensemble, spec),
        }
        self.calibrated: CalibratedSimulator | None = None
        if config.calibrate:
            model = SteppedEnsemble("calibrated", config.ensemble, spec)
            self.calibrated = CalibratedSimulator(model, ensembles["tuned"], make_replay(), spec)
            ensembles["calibrated"] = self.calibrated
        candidates = routed_candidates(self.sim_model, config.residual, ensembles, factories, spec)
        self.router = Router(candidates, PeriodicSplitter(config.refit.holdout_every), spec)
        head = TerminationHead(*spec.sizes, config.termination_head, spec.streams["termination"])
        self.termination = head.to(spec.device)
        self.begin_domain()

    def begin_domain(self) -> None:
        self.router.reset()
        if self.calibrated is not None:
            self.calibrated.begin_target()
        self.imagination = Imagination(self._spec.streams["imagination"])
        # The `count` of the last refit.
        self.fitted_rows = 0

    @property
    def trusted(self) -> CalibratedSimulator | None:
        """The calibrated simulator, while it is the deployed model."""
        return self.calibrated if self.router.selected == "calibrated" else None

    def refits_at(self, count: int, first_at: int) -> bool:
        return count >= (self.fitted_rows + self.config.refit.every if self.fitted_rows else first_at)

    def routes_at(self, count: int) -> bool:
        config, router = self.config, self.router
        if not router.selected:
            return True
        growth = math.inf if config.rerouting is None else config.rerouting.growth
        if config.route not in ("auto", router.selected):
            # The route was forced when the agent was loaded.
            growth = 1
        last = router.rounds[-1]["target_rows"]
        return count >= max(last * growth, last + config.refit.holdout_every)

    def fit_simulator(self, rows: Transitions, count: int) -> None:
        config, first = self.config.ensemble, not self.fitted_rows
        with self._spec.timer.timed("simulator_fit"):
            if first:
                self.sim_model.fit_scales(rows)
            self.sim_model.learn(rows, config.first_steps if first else config.refit_steps)
        self.fitted_rows = count

    def fit_target(self, rows: Transitions, count: int, logger: Logger) -> None:
        """Route if that is due, and otherwise refit the deployed model."""
        router = self.router
        if router.selected and count > self.fitted_rows:
            logger.record_mean("model/fresh_state_rmse", state_rmse(router, rows[self.fitted_rows - count :]))
        if self.routes_at(count):
            router.route(rows, count - len(rows), self.config.route)
            log_measured(logger, "route", router.named_risks())
            logger.record("route/selected", router.selected)
        else:
            with self._spec.timer.timed("refits"):
                router.refit(rows, count - len(rows))
        self.fitted_rows = count

    def imagine(self, replay: Replay, actor: Actor, rules: Rules, logger: Logger, count: int = 0) -> None:
        """After a fit: learn the terminations if need be, and replace the oldest round of imagined rows."""
        config, imagination, timer = self.config.imagination, self.imagination, self._spec.timer
        head = self.termination if self.config.termination == "learned" or rules.terminated is None else None
        if head is not None:
            rows = replay.latest(self.config.refit.max_rows)
            split = self.router.splitter.for_refit(rows, (count or self.fitted_rows) - len(rows))
            with timer.timed("refits"):
                head.refit(split.without(split.holdout_index), split.holdout)
        if config.share == 0:
            return
        model = self.router if self.router.selected else self.sim_model
        tests = RowTests.of(replace(rules, plausible=None), self._spec.units, head)
        with timer.timed("imagination"):
            imagination.keep_latest((config.rounds - 1) * config.rows)
            starts = replay.draw(config.rows, imagination.generator).obs
            outcome = imagination.roll_out(starts, actor.act_in_env, model, tests)
        logger.record_mean("trust/non_finite_rate", outcome["non_finite_rate"])
