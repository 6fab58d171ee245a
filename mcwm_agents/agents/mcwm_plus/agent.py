"""MCWMPlus: trained in the simulator, then adapted to the target under a world model that is rerouted."""

from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.mcwm_plus.config import MCWMPlusConfig
from mcwm_agents.agents.mcwm_plus.guard import Guard
from mcwm_agents.agents.mcwm_plus.practice import practise
from mcwm_agents.agents.mcwm_plus.sac import CostedLearner, NormalisedPolicy
from mcwm_agents.agents.mcwm_plus.slow_reward import SlowReward
from mcwm_agents.agents.mcwm_plus.violation_budget import AdaptiveCost
from mcwm_agents.agents.mcwm_plus.world_model import ReroutedModel
from mcwm_agents.agents.settings import RESIDUAL_FIRST_FIT, FixedInput
from mcwm_agents.agents.simulator_phase import SimulatorPhase
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.envs import EnvSource, missing_simulator
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.world_models.base import CandidateFactory
from mcwm_agents.world_models.candidates import residual_equations


class MCWMPlus(EnsembleSAC):
    """Learns the task in the simulator first, and adapts that policy and its world model to the target.

    A section takes a mapping, where a key left out keeps its default. `docs/mcwm-plus.md` lists the keys.
    """

    results_version = 3
    config_class = MCWMPlusConfig
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": NormalisedPolicy}
    _learner_class = CostedLearner
    _pretrained_components = (
        *EnsembleSAC._pretrained_components,
        "sim_model",
        "termination",
        "slow_reward",
        "guard",
    )
    _pretrained_settings = (
        *EnsembleSAC._pretrained_settings,
        "ensemble.members",
        "ensemble.hidden",
        "termination_head.hidden",
    )

    _target_settings = (
        *EnsembleSAC._target_settings,
        *("violation_budget", "violation_cost.*", "route", "rerouting*", "residual.*"),
        *("guard*", "calibrate", "calibration.*"),
    )

    config: MCWMPlusConfig
    candidates = FixedInput()
    _simulator: Simulator
    _simulator_phase: SimulatorPhase
    _learner: CostedLearner
    # The calibrated simulator's replay, while an update draws on it.
    _practised: Replay | None = None

    def __init__(
        self,
        *args: Any,
        sim_env: EnvSource | None = None,
        candidates: Mapping[str, CandidateFactory] | None = None,
        **kwargs: Any,
    ) -> None:
        if sim_env is not None and kwargs.get("pretrained") is not None and not kwargs.get("calibrate"):
            raise InputError("pass sim_env or pretrained, and not both")
        self._simulator, self.candidates = Simulator(sim_env), candidates
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._world = ReroutedModel(self.config, self.candidates, self._model_spec, self._make_replay)
        self._slow_reward = SlowReward(self.config.slow_reward, self._sizes[1], self.device)
        self._guard = Guard(self._world.sim_model, self._streams)
        self._cost = AdaptiveCost(self.config.violation_budget, self.config.violation_cost)

    def _components(self) -> dict[str, Any]:
        return super()._components() | {
            "sim_model": self._world.sim_model,
            "termination": self._world.termination,
            "world_model": self._world,
            "slow_reward": self._slow_reward,
            "guard": self._guard,
            "violation_cost": self._cost,
        }

    # The algorithm: first in the simulator, and then in the target.

    def _after_simulator_step(self) -> None:
        world, replay, count = self._world, self._replays[0], self._simulator.steps
        if world.refits_at(count, self.config.sim_random_steps):
            if not world.fitted_rows:
                self._slow_reward.decide(replay.latest(self.config.refit.max_rows))
            world.fit_simulator(self._rows_to_fit(replay, count), count)
            world.imagine(replay, self.actor, self._target.rules, self.logger)

    def _leave_simulator(self) -> None:
        if rows := self._replays[0].latest(self.config.ensemble.recent_rows):
            self._guard.sim_agreement = self._guard.agreement(rows, self.actor)
        self._world.begin_domain()

    def _after_step(self) -> None:
        if self._world.refits_at(self._progress.target_rows, self._progress.rows_for_first_fit):
            self._refit()
        if self._world.trusted:
            practise(self, self._world.trusted)
        self.logger.record("train/violation_cost", self._cost.value)

    def _offline_step(self, step: int) -> None:
        if step % self.config.refit.every == 0:
            self._refit()
        if self._world.trusted:
            practise(self, self._world.trusted)

    def _refit(self) -> None:
        world, replay, count = self._world, self.replay_buffer, self._progress.target_rows
        if not world.fitted_rows and not self._guard.has_adapted:
            self._check_simulator(replay.latest(self.config.refit.max_rows))
        world.fit_target(self._rows_to_fit(replay, count), count, self.logger)
        if not self._learns_from_practice:
            world.imagine(replay, self.actor, self._target.rules, self.logger)

    @property
    def _learns_from_practice(self) -> bool:
        """Whether the calibrated simulator's rows are what imagination starts from."""
        trusted = self._world.trusted
        return (
            trusted is not None and trusted.fitted_rows > 0 and trusted.steps < self.config.calibration.steps
        )

    @property
    def _replays(self) -> list[Replay]:
        calibrated = self._world.calibrated
        replay = None if calibrated is None else calibrated.simulator.replay
        replays = super()._replays + ([] if replay is None else [replay])
        return replays if self._practised is None else replays[::-1]

    def _check_simulator(self, rows: Transitions) -> None:
        """Start the policy afresh if the simulator misleads. Its model is left to the routing."""
        if self.config.guard is None:
            return
        if self._guard.judge(rows, self.actor, self.config.guard):
            # The replay and the world models go on in the units that they have.
            self.policy, units = self._make_policy(), self.policy.units
            self.policy.units = units
            self._build_learner()
            self._slow_reward.decide(rows, self.n_envs)
        log_measured(
            self.logger, "guard", {name: float(value) for name, value in self._guard.verdict.items()}
        )

    def _rows_to_fit(self, replay: Replay, count: int) -> Transitions:
        """Update the policy's input statistics, and return the latest rows with relabelled rewards."""
        rows = replay.latest(self.config.refit.max_rows)
        self.policy.add_observations(replay.latest(count - self._world.fitted_rows).obs)
        self._slow_reward.refit(rows, replay.stride, keep_level=self._learns_from_practice)
        return self._slow_reward.relabel_consecutive(rows, replay.stride)

    def _draw_real(self, batch_size: int) -> Transitions:
        replay, slow = self._replays[0], self._slow_reward

        def at(index: np.ndarray) -> Transitions:
            return slow.as_in_target(replay.at(index)) if replay is self._practised else replay.at(index)

        def read(index: np.ndarray) -> Transitions:
            rows = at(index)
            return slow.with_level(slow.relabel(rows, at(replay.preceding(index)))) if slow.active else rows

        return self._draw(replay, batch_size, "replay", read)

    def _update(self, real: Transitions) -> None:
        """One update on a batch of real and imagined rows. Violations cost nothing extra in the simulator."""
        count = round(len(real) * self.config.imagination.share)
        imagined = self._world.imagination.draw(count, self._streams["imagined replay"])
        batch = (
            real
            if imagined is None
            else Transitions.join(real[count:], self._slow_reward.with_level(imagined))
        )
        self._learner.cost.fill_(0.0 if self._in_simulator_phase else self._cost.value)
        self._step_learner(batch, batch)

    def _update_statistics(self, unscaled: Transitions) -> None:
        """Do nothing at each step, since `_rows_to_fit` updates the statistics at each refit."""

    def _count_violation(self, flag: bool | None, done: bool, env: int) -> None:
        super()._count_violation(flag, done, env)
        self._cost.turn_to(env)
        self._cost.add(flag, done, None if self._target.has_time_limit else self._violations.longest)

    def _fits_at(self, online_step: int) -> bool:
        rows = self._progress.target_rows_at(online_step)
        return self._world.refits_at(rows, self._progress.rows_for_first_fit) and self._world.routes_at(rows)

    # Checks, a new target, and reports.

    def _check_inputs(self) -> None:
        config, progress = self.config, self._progress
        self._world.router.require_code()
        self._world.router.check_route(config.route)
        self._target.rules._check_termination(config.termination)
        initial = "the rows of target_data" if progress.logged_rows else "initial_steps"
        config.refit.require_holdout(initial, progress.initial_rows)
        config.refit.require_holdout("sim_random_steps", config.sim_random_steps)
        config.refit.require_holdout("buffer_size", self.buffer_size)
        if not self._world.router.selected:
            self._world.router.candidates["residual"].check_size(min(config.refit.max_rows, self.buffer_size))
        if (calibrated := self._world.calibrated) and not calibrated.is_open:
            if self._simulator.env is None:
                raise missing_simulator("calibrate=True", self.env)
            calibrated.open(self._simulator.another(cast(VecEnv, self.env)), self._simulator.env)
        super()._check_inputs()

    def _attach(self) -> None:
        super()._attach()
        self._close_calibrated()

    def close(self) -> None:
        self._close_calibrated()
        super().close()

    def _close_calibrated(self) -> None:
        if "_world" in vars(self) and self._world.calibrated:
            self._world.calibrated.simulator.close()

    def _settings_changed(self, old: AgentConfig) -> None:
        super()._settings_changed(old)
        self._world.router.check_route(self.config.route)

    def _spent_settings(self) -> tuple[str, ...]:
        return (
            *super()._spent_settings(),
            *(("guard.*", *RESIDUAL_FIRST_FIT) if self._world.router.selected else ()),
        )

    def _begin_target(self) -> None:
        super()._begin_target()
        self._guard.has_adapted |= bool(self._world.router.selected)
        self._guard.verdict = {}
        self._world.begin_domain()
        self._cost = AdaptiveCost(self.config.violation_budget, self.config.violation_cost)

    @property
    def access(self) -> dict[str, int]:
        access = super().access
        if calibrated := self._world.calibrated:
            access["simulator"] += calibrated.simulator.steps
            access["simulator_fit"] = calibrated.fit_steps
        return access

    def diagnostics(self) -> dict[str, Any]:
        facts, router = super().diagnostics(), self._world.router
        facts["simulator"] |= {"guard": dict(self._guard.verdict) or None}
        facts |= {"slow_reward": self._slow_reward.describe(), "violation_cost": self._cost.value}
        if self._world.calibrated:
            facts["calibration"] = self._world.calibrated.describe()
        if router.selected:
            facts["route"] = router.describe(self.config.route) | {
                "rounds": [dict(entry) for entry in router.rounds]
            }
            facts["trust"] = self._world.imagination.describe()
        return facts

    def equations(self) -> str:
        """The residual candidate's sparse correction, as Python in named, unscaled coordinates."""
        last_fit, idle = f"on {self._world.fitted_rows} target rows", "as it was at the last routing"
        return residual_equations(self._world.router, self.policy.units, self._target.names, last_fit, idle)
