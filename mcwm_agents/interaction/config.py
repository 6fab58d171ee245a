"""The protocol that every algorithm is held to: how target steps are spent and measured."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mcwm_agents.schema import Count, Natural, NonNegative, Repeats, Section

# In an env without a time limit, validation and the violation budget count this as an episode.
UNENDING_STEPS = 1_000
# The final test is played only once, so its episodes may be longer.
MAX_TEST_STEPS = 10_000


class EpisodesConfig(Section):
    episodes: Repeats
    first_seed: Natural

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)


class ValidationConfig(EpisodesConfig):
    episodes: Repeats = 5
    first_seed: Natural = 10_000
    max_steps: Count | None = None
    checkpoints: Count = 8


class RestorationConfig(Section):
    min_gain: NonNegative = 0.05
    max_extra_violations: NonNegative = 0.5
    steps_per_violation: NonNegative = 10.0


class ProtocolConfig(Section):
    """
    :param initial_steps: target steps before the online phase. They count toward `learn`'s total, and are
        uniform random unless the agent has trained in the simulator.
    :param learning_starts: the online step, counted from 1, at which the policy starts to act and learn.
    :param violation_key: the `info` key that marks a violation. None tries "violation" and then "cost".
    :param log_every: steps between log entries.
    :param validation: the episodes that are played on `eval_env` during training, or None.
    """

    initial_steps: Natural = 10_000
    learning_starts: Natural = 2_000
    violation_key: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    log_every: Count = 1_000
    validation: ValidationConfig | None = ValidationConfig()

    @property
    def trains_in_simulator(self) -> bool:
        return getattr(self, "env_is_simulator", False)

    @property
    def round_episodes(self) -> int:
        """The episodes between rounds of updates, or 0 if the algorithm learns within them."""
        frequency: Any = getattr(self, "train_freq", 1)
        return 0 if isinstance(frequency, int) else frequency[0]
