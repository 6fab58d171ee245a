"""MCWMPlus: an agent trained in the simulator, then adapted to the target under a routed world model."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, ClassVar

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.ensemble_sac import log_measured
from mcwm_agents.agents.mcwm_plus.config import MCWMPlusConfig
from mcwm_agents.agents.mcwm_plus.guard import action_error_ratio, misleads
from mcwm_agents.agents.mcwm_plus.violation_budget import AdaptiveCost
from mcwm_agents.agents.pretraining import Pretraining
from mcwm_agents.agents.settings import RESIDUAL_FIRST_FIT
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError, naming_step
from mcwm_agents.interaction import envs
from mcwm_agents.interaction.wrappers import time_limit
from mcwm_agents.sac.policy import NormalisedPolicy
from mcwm_agents.world_models.base import CandidateFactory, state_rmse
from mcwm_agents.world_models.imagination import Imagination

_DEFAULT = MCWMPlusConfig()


class MCWMPlus(Pretraining):
    """Learns the task in the simulator first, and adapts that policy and its world model to the target.

    It takes every argument of `EnsembleSAC`, with its own defaults, and the sections of `docs/mcwm-plus.md`.

    :param sim_env: the simulator, as an env, an id or a factory. A task of the suite brings its own.
    :param sim_steps: simulator steps, all taken before the first target step.
    :param pretrained: a file saved after `pretrain`, which takes the place of the simulator.
    :param initial_steps: target steps that the pretrained policy takes before the first routing and update.
    :param violation_budget: the violations allowed in a training episode, or None for no cost on them.
    :param route: "auto", or a candidate's name to force the deployment.
    :param candidates: factories of further world models to route among, by name.
    """

    saved: ClassVar = (*Pretraining.saved, "_verdict", "_cost")
    results_version = 2
    _kind = "MCWMPlus"
    _load_arguments: ClassVar = (*Pretraining._load_arguments, "sim_env", "candidates")

    def __init__(
        self,
        policy: str | type[NormalisedPolicy],
        env: envs.EnvSource | None,
        learning_rate: float | Schedule = _DEFAULT.learning_rate,
        buffer_size: int = _DEFAULT.buffer_size,
        learning_starts: int = _DEFAULT.learning_starts,
        batch_size: int = _DEFAULT.batch_size,
        tau: float = _DEFAULT.tau,
        gamma: float = _DEFAULT.gamma,
        train_freq: int | tuple[int, str] = _DEFAULT.train_freq,
        gradient_steps: int = _DEFAULT.gradient_steps,
        action_noise: ActionNoise | None = None,
        *,
        sim_env: envs.EnvSource | None = None,
        sim_steps: int = _DEFAULT.sim_steps,
        pretrained: str | PathLike[str] | None = None,
        initial_steps: int = _DEFAULT.initial_steps,
        violation_budget: float | None = _DEFAULT.violation_budget,
        route: str = _DEFAULT.route,
        candidates: Mapping[str, CandidateFactory] | None = None,
        **kwargs: Any,
    ) -> None:
        if sim_env is not None and pretrained is not None:
            raise InputError("pass sim_env or pretrained, and not both")
        self.sim_env, self.candidates = sim_env, candidates
        self._verdict: dict[str, Any] = {}
        self._has_adapted = False
        self._names: tuple[list[str], list[str]] = [], []
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,
            action_noise,
            sim_steps=sim_steps,
            pretrained=pretrained,
            initial_steps=initial_steps,
            violation_budget=violation_budget,
            route=route,
            **kwargs,
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        self._cost = AdaptiveCost(self.config.violation_budget, self.config.violation_cost)

    def _attach(self, env: VecEnv) -> None:
        super()._attach(env)
        self._names = envs.coordinate_names(env)
        self._has_time_limit = time_limit(env) is not None

    def _begin_target(self) -> None:
        super()._begin_target()
        # The guard tests the simulator's policy, which this no longer is.
        self._has_adapted |= bool(self._world.rounds)
        self._world.forget_target()
        self._imagination = Imagination(0.0, self._imagination.generator)
        self._cost = AdaptiveCost(self.config.violation_budget, self.config.violation_cost)
        self._verdict, self._fitted_rows = {}, 0

    def _spent_settings(self) -> tuple[str, ...]:
        routed = "guard.*", *RESIDUAL_FIRST_FIT
        return (*super()._spent_settings(), *(routed if self._world.rounds else ()))

    def _check_inputs(self) -> None:
        config = self.config
        self._rules._check_termination(config.termination)
        initial = "the rows of target_data" if self._logged_rows else "initial_steps"
        config.refit.require_holdout(initial, self._initial_rows)
        config.refit.require_holdout("sim_random_steps", config.sim_random_steps)
        config.refit.require_holdout("buffer_size", self.buffer_size)
        if not self._world.selected:
            self._world.check_library(min(config.refit.max_rows, self.buffer_size))
        super()._check_inputs()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if not self._pretrained:
            self.pretrain(progress_bar, tb_log_name)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _acts_at(self, online_step: int) -> bool:
        return True

    def _fits_at(self, online_step: int) -> bool:
        rows = self._target_rows_at(online_step)
        return self._refit_due(rows, self._rows_for_first_fit) and self._world.routes_at(rows)

    def _count_violation(self, flag: bool | None, done: bool) -> None:
        super()._count_violation(flag, done)
        self._cost.add(flag, done, None if self._has_time_limit else self._violations.longest)

    def _after_step(self) -> None:
        rows = self._target_rows
        if self._refit_due(rows, self._rows_for_first_fit):
            with naming_step(self._steps):
                if not self._fitted_rows and not self._has_adapted:
                    self._guard()
                self._refit(rows)
        self._learner.cost = self._cost.value
        self.logger.record("train/violation_cost", self._cost.value)

    def _guard(self) -> None:
        """Start the policy afresh if the simulator misleads. Its model is left to the routing."""
        if self.config.guard is None:
            return
        rows = self.replay_buffer.latest(self.config.refit.max_rows)
        others, model = self.policy.actor.act_in_env(rows.obs, self._streams["guard"]), self._world.simulator
        ratio = action_error_ratio(model, rows, others, model.targets.scale[:-1])
        agreement = self._agreement(rows)
        verdict = misleads(agreement, self._sim_agreement, ratio, self.config.guard.max_error_ratio)
        self._verdict = {"misleads": verdict, "agreement": agreement, "error_ratio": ratio}
        log_measured(self.logger, "guard", {name: float(value) for name, value in self._verdict.items()})
        if self._verdict["misleads"]:
            self._build_learner()
            self._slow_reward.decide(rows)

    def _train_world(self, rows: Transitions, first_row: int) -> None:
        world, count = self._world, first_row + len(rows)
        if not self._pretrained:
            return super()._train_world(rows, first_row)
        if world.selected:
            fresh = rows[self._fitted_rows - count :]
            self.logger.record_mean("model/fresh_state_rmse", state_rmse(world, fresh))
        if not world.routes_at(count):
            with self._phases.timed("refits"):
                return world.learn_target(rows, first_row)
        with self._phases.timed("candidate_fits"), self._phases.busy("Routing"):
            world.route(rows, first_row)
        log_measured(self.logger, "route", world.named_risks())
        self.logger.record("route/selected", world.selected)
        return None

    def diagnostics(self) -> dict[str, Any]:
        world = self._world
        facts = super().diagnostics() | {
            "simulator": {**self._simulator_means(), "guard": dict(self._verdict) or None},
            "slow_reward": self._slow_reward.describe(),
            "violation_cost": self._cost.value,
        }
        if not world.selected:
            return facts
        route = {"selected": world.selected, "forced": self.config.route != "auto", **world.named_risks()}
        return facts | {
            "route": route | {"rounds": [dict(entry) for entry in world.rounds]},
            "trust": self._imagination.describe(),
        }

    def equations(self) -> str:
        """The residual candidate's sparse correction, as Python in named, unscaled coordinates."""
        return self._world.equations(*self._names, f"on {self._fitted_rows} target rows")
