"""The schedule that MBPO and MC-WM share: one routing, periodic refits, and one-step rollouts."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field
from stable_baselines3.common.logger import Logger

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.progress import Progress
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.interaction.rules import Rules
from mcwm_agents.sac.networks import Actor
from mcwm_agents.schema import Count, Real, Rows, Section
from mcwm_agents.world_models.base import ModelSpec, state_rmse
from mcwm_agents.world_models.candidates import DirectModelConfig
from mcwm_agents.world_models.confidence import Confidence
from mcwm_agents.world_models.imagination import Imagination, RowTests
from mcwm_agents.world_models.router import Router, risk
from mcwm_agents.world_models.splits import RandomSplitter, Split
from mcwm_agents.world_models.termination import TerminationHead


class ImaginationConfig(Section):
    every: Count = 250
    rows: Rows = 400
    min_weight: Annotated[Real, Field(ge=0, lt=1)] = 0.01


class ModelBasedConfig(DirectModelConfig, AgentConfig):
    """
    :param imagination: how often rows are imagined, how many, and the least weight that one is kept at.
    """

    imagination: ImaginationConfig = ImaginationConfig()


class ModelRollouts:
    state_keys = ("router", "termination", "imagination", "fitted_at", "rollout_due")

    def __init__(
        self, candidates: dict[str, Any], config: ModelBasedConfig, progress: Progress, spec: ModelSpec
    ) -> None:
        self.config, self._progress, self._spec = config, progress, spec
        splitter = RandomSplitter(config.split, config.refit.holdout_every, spec.streams["split"])
        self.router = Router(candidates, splitter, spec)
        head = TerminationHead(*spec.sizes, config.termination_head, spec.streams["termination"])
        self.termination = head.to(spec.device)
        self.imagination = Imagination(spec.streams["imagination"])
        # The online step of the last fit, and whether no row has been imagined since.
        self.fitted_at, self.rollout_due = 0, True

    def check(self, rules: Rules) -> None:
        if not self.router.selected:
            rows, capacity = self._progress.rows_for_first_fit, self.config.buffer_size
            self.config.split.sizes(rows)
            if capacity < rows:
                raise InputError(f"buffer_size ({capacity}) is below the {rows} initial target rows")
        rules._check_termination(self.config.termination)

    def spent_settings(self, *more: str) -> tuple[str, ...]:
        return ("split.*", "ensemble.epochs", "ensemble.patience", *more) if self.router.selected else ()

    def fits_at(self, online_step: int) -> bool:
        progress = self._progress
        if self.router.selected:
            return online_step - self.fitted_at >= self.config.refit.every
        return online_step >= 0 and progress.target_rows_at(online_step) >= progress.rows_for_first_fit

    def imagines_at(self, online_step: int) -> bool:
        due = self.rollout_due or online_step % self.config.imagination.every == 0
        return due and bool(self.router.selected) and self._progress.learns_at(online_step)

    def fit(self, replay: Replay, route: str) -> Split:
        progress = self._progress
        split = self.router.route(replay.earliest(progress.rows_for_first_fit), 0, route)
        with self._spec.timer.timed("candidate_fits"):
            self._fit_termination(split)
        self.fitted_at = progress.online_step if progress.earlier_rows else 0
        return split

    def refit(self, replay: Replay, logger: Logger) -> None:
        """Log the deployed model's error on the rows since its last fit, and then train it on them."""
        router, step, timer = self.router, self._progress.online_step, self._spec.timer
        with timer.timed("refits"), timer.busy("Refitting the world model"):
            fresh = replay.latest(step - self.fitted_at)
            errors = {"risk": risk(router, fresh, router.scale), "state_rmse": state_rmse(router, fresh)}
            if self.config.termination == "learned":
                errors |= self.termination.errors(fresh)
            log_measured(logger, "model", {f"fresh_{name}": error for name, error in errors.items()})
            rows = replay.latest(self.config.refit.max_rows)
            self._fit_termination(router.refit(rows, self._progress.target_rows - len(rows)))
        self.fitted_at, self.rollout_due = step, True
        self.imagination.keep_latest(0)

    def start_offline_step(self, step: int) -> bool:
        """With no new row nothing is refitted, but imagined rows are dropped as often. Says if they were."""
        if due := step % self.config.refit.every == 0:
            self.imagination.keep_latest(0)
        return due

    def _fit_termination(self, split: Split) -> None:
        if self.config.termination == "learned":
            self.termination.refit(split.train, split.holdout)

    def imagine(
        self, replay: Replay, actor: Actor, rules: Rules, logger: Logger, confidence: Confidence | None = None
    ) -> None:
        """Each rule in `rules` labels or screens the imagined rows."""
        config, imagination = self.config, self.imagination
        learned = self.termination if config.termination == "learned" else None
        if config.termination is None:
            rules = replace(rules, terminated=None)
        tests = RowTests.of(rules, self._spec.units, learned, config.imagination.min_weight)
        with self._spec.timer.timed("imagination"):
            starts = replay.draw(config.imagination.rows, imagination.generator).obs
            outcome = imagination.roll_out(starts, actor.act_in_env, self.router, tests, confidence)
        self.rollout_due = False
        for name, value in outcome.items():
            logger.record_mean(f"trust/{name}", value)

    def draw(self, count: int) -> Transitions | None:
        """None until a batch of rows is stored, or a whole rollout's worth if that is less."""
        least = min(count, self.config.imagination.rows)
        return self.imagination.draw(count, self._spec.streams["imagined replay"], least)
