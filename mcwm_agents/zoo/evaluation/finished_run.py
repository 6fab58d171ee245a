"""Runs a saved policy again. A run's record is left as it is."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym

from mcwm_agents.data.observations import layout
from mcwm_agents.errors import InputError, one_line
from mcwm_agents.interaction.envs import env_rules, same_bounds
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.schema import merge
from mcwm_agents.zoo.evaluation.saved_policy import SavedPolicy
from mcwm_agents.zoo.evaluation.video import film
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.environments import make_target
from mcwm_agents.zoo.run.hardware import limited_threads


class FinishedRun:
    """Episodes are seeded from the run's first test seed on."""

    def __init__(
        self, policy: SavedPolicy, episodes: int | None, env: str | None, env_kwargs: Mapping[str, Any]
    ) -> None:
        """Another `env` has none of the run's arguments. `env_kwargs` are laid over those that it has."""
        if (config := policy.config) is None:
            if env is None:
                raise InputError("a model file does not name its env: pass --env")
            hyperparams = {"violation_key": getattr(policy.model, "violation_key", None)}
            config = RunConfig(algo="sac", env=env, n_timesteps=0, hyperparams=hyperparams)
        self.title = (
            f"{config.algo} trained on {config.env}" if policy.config else type(policy.model).__name__
        )
        own = config.env_kwargs if env in (None, config.env) else {}
        self.config = config.model_copy(
            update={"env": env or config.env, "env_kwargs": merge(own, env_kwargs)}
        )
        self._test = config.test.model_copy(update={"episodes": episodes or config.test.episodes})
        self._policy = policy

    def evaluate(self, **env_kwargs: Any) -> dict[str, Any]:
        with self._opened(**env_kwargs) as (env, violated):
            return evaluate(self._policy, env, self._test.seeds, violated, self._test.max_steps)

    def film(self, path: Path) -> None:
        with self._opened(render_mode="rgb_array") as (env, violated):
            film(self._policy, env, self._test.first_seed, violated, self._test.max_steps, path)

    @contextmanager
    def _opened(self, **env_kwargs: Any) -> Iterator[tuple[gym.Env, ViolationSignal]]:
        config, model = self.config, self._policy.model
        with limited_threads(config.num_threads), make_target(config, **env_kwargs) as env:
            for kind, fits in (
                ("observation_space", layout(env.observation_space) == layout(model.observation_space)),
                ("action_space", same_bounds(env.action_space, model.action_space)),
            ):
                if not fits:
                    own, other = (one_line(getattr(owner, kind), 80) for owner in (env, model))
                    raise InputError(f"the {kind} of {config.env} is {own}, and the policy's is {other}")
            rule = getattr(env_rules(env), "violation", None)
            yield env, ViolationSignal(config.hyperparams.get("violation_key"), rule)
