"""An agent's training env, with what belongs to it: its rules, its validation env and its traits."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from mcwm_agents.errors import InputError
from mcwm_agents.interaction import episode_state, traits, twins
from mcwm_agents.interaction.companions import ValidationEnv
from mcwm_agents.interaction.config import ProtocolConfig
from mcwm_agents.interaction.envs import EnvSource, env_rules
from mcwm_agents.interaction.names import coordinate_names
from mcwm_agents.interaction.rules import Rules
from mcwm_agents.interaction.vec_envs import Stepper
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.interaction.wrappers import time_limit
from mcwm_agents.saving.state import restore_keys


class Target:
    state_keys = ("traits", "names")

    def __init__(self, config: ProtocolConfig, eval_env: EnvSource | None, rules: Rules | None) -> None:
        self.config = config
        self.env: VecEnv | None = None
        # The id or the factory that `env` was opened from, if it was.
        self.recipe: EnvSource | None = None
        self.validation = ValidationEnv(eval_env)
        self.given_rules, self.rules = rules, Rules()
        # Of "env" and "eval_env", to tell them from other envs later.
        self.traits: dict[str, traits.Traits] = {}
        # Of the observation's and the action's coordinates.
        self.names: tuple[list[str], list[str]] = [], []

    def use(self, env: VecEnv | None) -> None:
        self.env = env
        if env is not None:
            self.stepper, self.has_time_limit = Stepper(env), time_limit(env) is not None

    def attach(self, obs_size: int, action_size: int) -> None:
        """Find the rules, the coordinates' names and the validation env."""
        source = (
            env_rules(self.env) if self.given_rules is None and self.env is not None else self.given_rules
        )
        self.rules = Rules._checked(source, obs_size, action_size)
        if self.env is not None:
            self.names = coordinate_names(self.env)
        self.find_validation()

    def find_validation(self) -> None:
        if self.env is None or self.config.validation is None:
            self.validation.close()
        else:
            config = self.config
            self.validation.find(self.env, self.recipe, config.trains_in_simulator, config.round_episodes > 0)

    def require_validation(self) -> None:
        """A task of the suite is expected to bring a validation env, so one that cannot is refused."""
        assert self.env is not None
        if self.validation.is_outdated(self.env) or self.validation.env is None:
            self.find_validation()
        if self.validation.is_shared and self.config.trains_in_simulator:
            raise InputError("eval_env is the simulator that the agent trains in: pass the target")
        if self.config.validation is not None and self.validation.env is None and twins.is_task(self.env):
            raise InputError(
                f"the task cannot be rebuilt for validation, because {twins.obstacle(self.env, True)}: "
                "pass a second env like it as eval_env, or validation=None"
            )

    @property
    def violated(self) -> ViolationSignal:
        return ViolationSignal(self.config.violation_key, self.rules.violation)

    def _envs(self) -> dict[str, Any]:
        roles = {"env": self.env, "eval_env": self.validation.env}
        return {role: env for role, env in roles.items() if env is not None}

    def update_traits(self) -> dict[str, str | None]:
        """Take each env as it now is. Returns, by role, the first trait that differs from before."""
        before, now = self.traits, {role: traits.of(env) for role, env in self._envs().items()}
        self.traits = before | now
        return {role: traits.difference(before.get(role, {}), found) for role, found in now.items()}

    def drop_changing_traits(self) -> None:
        """What changes while an env runs says nothing of which env it is."""
        for role, env in self._envs().items():
            self.traits[role] = traits.steady(self.traits.get(role, {}), env)

    def was_edited(self) -> bool:
        """Whether the env differs from when its traits were taken. Refused if a copy of it validates."""
        edited = traits.difference(self.traits.get("env", {}), traits.of(self.env))
        if edited and self.validation.is_copy:
            raise InputError(
                f"the env's {edited} was changed after a copy was opened for validation: assign a second env "
                "like it to `eval_env`, or None to `validation`"
            )
        return edited is not None

    def episode_state(self, obs: Any) -> dict[str, Any] | None:
        """The episode in progress, or None if it cannot be put back exactly."""
        if not isinstance(self.env, DummyVecEnv) or self.env.num_envs > 1 or obs is None:
            return None
        state = episode_state.capture(self.env.envs[0])
        return state and {"env": state, "obs": np.asarray(obs).tolist()}

    def resume_episode(self, state: dict[str, Any]) -> np.ndarray | None:
        """Returns the episode's last observation, or None if the env is no longer wrapped as it was."""
        assert isinstance(self.env, DummyVecEnv)
        if not episode_state.is_known(self.env.envs[0]):
            return None
        self.env.reset()
        episode_state.restore(self.env.envs[0], state["env"])
        return np.array(state["obs"], dtype=self.env.observation_space.dtype)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The saved names serve `equations` when there is no env to ask.
        restore_keys(self, state if self.env is None else state | {"names": self.names}, "target")

    def close(self) -> None:
        env, self.env = self.env, None
        try:
            self.validation.close()
        finally:
            if env is not None and self.recipe is not None:
                env.close()
