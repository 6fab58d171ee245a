"""Changing an agent that exists: its settings, its companions and its target."""

import warnings
from typing import Any

from mcwm_agents.agents.base import AssembledAgent
from mcwm_agents.agents.config import FIXED_OPTIONS, AgentConfig, without_fixed_options
from mcwm_agents.agents.settings import ASSIGNABLE, overridden, refuse_changes
from mcwm_agents.errors import InputError
from mcwm_agents.interaction import envs, traits
from mcwm_agents.interaction.vec_envs import Stepper
from mcwm_agents.interaction.violations import DEFAULT_KEYS, ViolationLog
from mcwm_agents.memory import require_networks


class AdjustableAgent(AssembledAgent):
    """Whatever is assigned, or passed to `load` or `set_env`, takes effect or is refused."""

    def __setattr__(self, name: str, value: Any) -> None:
        """As in SB3, `model.gamma = 0.9` takes effect. What cannot is refused."""
        if "config" not in vars(self):
            super().__setattr__(name, value)
        elif name in self.config_class.model_fields:
            self._assign_setting(name, value)
        elif name in ("eval_env", "sim_env", "rules") and name in self._load_arguments:
            self._assign_companion(name, value)
        elif name == "seed" and value is not None:
            self.set_random_seed(value)
        elif name in ("sim_data", "candidates") and name in self._load_arguments:
            raise InputError(f"{name} cannot be assigned: pass it to the constructor")
        else:
            if name in FIXED_OPTIONS:
                without_fixed_options({name: value})
            super().__setattr__(name, value)

    def _assign_setting(self, name: str, value: Any) -> None:
        old, new = self.config, overridden(self.config, {name: value})
        if new == old:
            return
        if name not in ASSIGNABLE:
            raise InputError(f"{name} cannot be assigned: pass it to the constructor or to `load`")
        require_networks(new.model_dump(), *self._sizes)
        if name == "buffer_size":
            self.replay_buffer = self.replay_buffer.resized(new.buffer_size)
        self._publish(new)
        self._follow_settings(old)
        if self.env is not None and (old.validation is None) != (new.validation is None):
            self._find_validation_env(self.env)

    def _assign_companion(self, name: str, value: Any) -> None:
        def use(source: Any) -> None:
            vars(self)[name] = source
            if self.env is None:
                self._use_rules(self.rules)
            else:
                self._attach(self.env)

        before = vars(self)[name]
        try:
            use(value)
        except InputError:
            use(before)
            raise
        self._compare_targets(same_target=True)

    def _follow_settings(self, old: AgentConfig) -> None:
        """Bring the components that hold a copy of a setting up to date."""
        new = self.config
        self._learner.configure(new, old.ent_coef)
        if new.learning_rate != old.learning_rate:
            self._setup_lr_schedule()
        self._validator.config, self._validator.restoration = new.validation, new.restoration
        if (new.validation, new.violation_key) != (old.validation, old.violation_key):
            self._validator.doubt()
        if new.violation_key != old.violation_key:
            self._use_rules(self._rules)
            if old.violation_key is not None or new.violation_key not in DEFAULT_KEYS:
                self._reflag_rows()
        if self._env_is_simulator != getattr(old, "env_is_simulator", False):
            self._other_domain_steps = self._steps - self._other_domain_steps

    def _reflag_rows(self) -> None:
        """The stored flags were read under another key. Only the rule can give new ones."""
        self._violations.forget_flags()
        rule = None if self.config.violation_key else self._rules.violation
        replay, rows = self.replay_buffer, self.replay_buffer.size()
        replay.violations[:rows, 0] = rule(replay.next_observations[:rows, 0]) if rule and rows else 0

    def _finish_loading(self, same_target: bool | None) -> None:
        stored = vars(self).pop("_stored_config")
        self._follow_settings(stored)
        # Format 1 has no record of the longest episode, and SB3's of the recent ones stands in.
        lengths = (int(episode["l"]) for episode in self.ep_info_buffer or ())
        self._violations.longest = self._violations.longest or max(lengths, default=0)
        self._compare_targets(same_target)
        if 0 < self._steps >= min(stored.initial_steps, self.config.initial_steps):
            refuse_changes(stored, self.config, ["initial_steps"], "the initial phase is over")
        refuse_changes(stored, self.config, self._spent_settings(), "the work that it governs is done")

    def _spent_settings(self) -> tuple[str, ...]:
        """Patterns for the settings that the agent will never read again."""
        return ()

    def set_env(
        self,
        env: envs.EnvSource,
        force_reset: bool = True,
        *,
        eval_env: envs.EnvSource | None = None,
        same_target: bool | None = None,
    ) -> None:
        """Go on in `env`. `eval_env` and `same_target` are as for `load`."""
        venv = envs.open_target(env)
        super().set_env(venv, force_reset)
        # The old validation env stood for the old target.
        vars(self).update(eval_env=eval_env, _recipe=env if envs.is_recipe(env) else None)
        self._stepper = Stepper(venv)
        self._attach(venv)
        self._compare_targets(same_target)

    def _present_envs(self) -> dict[str, Any]:
        return {
            role: env for role, env in (("env", self.env), ("eval_env", self._eval_env)) if env is not None
        }

    def _compare_targets(self, same_target: bool | None) -> None:
        """Nothing that was measured on one target may judge another."""
        before, now = self._traits, {role: traits.of(env) for role, env in self._present_envs().items()}
        differs = {role: traits.difference(before.get(role, {}), found) for role, found in now.items()}
        self._traits = before | now
        if not self._steps:
            return
        if same_target is None and differs.get("env"):
            warnings.warn(
                f"this env differs in its {differs['env']} from the one trained on, so the old target's rows "
                "and validation are set aside: if it is the same target, pass same_target=True",
                stacklevel=4,
            )
        if same_target is False or (same_target is None and differs.get("env")):
            self._begin_target()
        elif differs.get("eval_env") and not differs.get("env"):
            self._validator.forget(self._steps - self.config.initial_steps)

    def _begin_target(self) -> None:
        """Keep what was learned, and drop what was measured. The old rows stay stored, and are not drawn."""
        self._earlier_rows = self._logged_rows + self._steps
        self._validator.forget(self._steps - self.config.initial_steps)
        self._violations = ViolationLog(self._stats_window_size)
        self._last_obs = self.ep_info_buffer = None

    def _prepare_to_save(self) -> None:
        self._keep_steady_traits()

    def _keep_steady_traits(self) -> None:
        for role, env in self._present_envs().items():
            self._traits[role] = traits.steady(self._traits.get(role, {}), env)

    def _check_ready(self) -> None:
        super()._check_ready()
        if edited := traits.difference(self._traits.get("env", {}), traits.of(self.env)):
            self._companions.refuse_outdated_copy(edited)
            self._validator.doubt()
        self._compare_targets(same_target=True)
        self.replay_buffer.current_rows = self._target_rows if self._earlier_rows else None
