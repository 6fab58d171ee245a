"""Counts an agent's steps and rows, and notes the work that its last steps are still due."""

from typing import ClassVar

from mcwm_agents.agents.config import AgentConfig

# Unless `offline_steps` says otherwise.
MOST_OFFLINE_STEPS = 50_000


class Progress:
    state_keys = (
        *("steps", "horizon", "logged_rows", "other_domain_steps", "earlier_rows"),
        *(
            "untrained_steps",
            "owes_after_step",
            "owes_validation",
            "waiting",
            "unpaired_rows",
            "offline_steps",
        ),
    )
    state_defaults: ClassVar = {"waiting": 0, "unpaired_rows": 0, "offline_steps": 0}

    def __init__(self, config: AgentConfig) -> None:
        self.config = config
        # Unlike SB3's `num_timesteps`, this is never reset, so a second `learn` has no second random phase.
        self.steps = 0
        # Further steps that are taken and stored. Each joins `steps` when the agent comes to learn from it.
        self.waiting = 0
        # The online step at which the schedules end.
        self.horizon = 1
        # Logged rows with and without a next observation, and the steps of learning from those alone.
        self.logged_rows = self.unpaired_rows = self.offline_steps = 0
        # The steps that were taken in the other domain, before `env_is_simulator` was last changed.
        self.other_domain_steps = 0
        # The rows that came from earlier targets.
        self.earlier_rows = 0
        self.forget_owed_work()

    def forget_owed_work(self) -> None:
        self.steps, self.waiting = self.taken, 0
        # A callback can save or stop between storing a step and the work that follows it.
        self.untrained_steps = 0
        self.owes_after_step = self.owes_validation = False

    @property
    def taken(self) -> int:
        return self.steps + self.waiting

    def admit_step(self) -> None:
        self.steps, self.waiting = self.steps + 1, self.waiting - 1
        self.untrained_steps += 1
        self.owes_after_step = True

    @property
    def gradient_steps(self) -> int:
        return self.config.gradient_steps if self.config.gradient_steps > 0 else self.untrained_steps

    @property
    def owes_work(self) -> bool:
        return self.owes_after_step or self.owes_validation or self.owes_updates or self.waiting > 0

    @property
    def owes_updates(self) -> bool:
        return self.untrained_steps >= self.config.round_steps

    @property
    def online_step(self) -> int:
        """The number of the last online step taken. Zero or less in the initial phase."""
        return self.steps - self.config.initial_steps

    def learns_at(self, online_step: int) -> bool:
        """A policy that has learned from logs takes no random steps."""
        return online_step >= (1 if self.offline_steps else max(self.config.learning_starts, 1))

    @property
    def offline_horizon(self) -> int:
        return self.config.offline_steps or min(self.logged_rows + self.unpaired_rows, MOST_OFFLINE_STEPS)

    @property
    def share_done(self) -> float:
        """How far schedules have come: through the online steps, or until those begin the offline ones."""
        if self.offline_steps and not self.steps:
            return self.offline_steps / self.offline_horizon
        return self.online_step / self.horizon

    @property
    def planned_updates(self) -> int:
        """How many the schedules span."""
        config = self.config
        if self.offline_steps and not self.steps:
            return self.offline_horizon * max(config.gradient_steps, 1) * config.update_factor
        each_step = config.gradient_steps / config.round_steps if config.gradient_steps > 0 else 1
        return round(self.horizon * each_step * config.update_factor)

    @property
    def initial_rows(self) -> int:
        return self.logged_rows + self.config.initial_steps

    @property
    def target_rows(self) -> int:
        """How many rows the present target has given, logged ones included."""
        return self.target_rows_at(self.online_step)

    def target_rows_at(self, online_step: int) -> int:
        return self.initial_rows + online_step - self.earlier_rows

    @property
    def rows_for_first_fit(self) -> int:
        """The rows to wait for before the first fit. On a later target, the default phase caps them."""
        longest = type(self.config).model_fields["initial_steps"].default
        return min(self.initial_rows, longest) if self.earlier_rows else self.initial_rows
