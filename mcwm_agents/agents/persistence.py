"""Saving and loading for our SB3 agents."""

import io
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import ConstantSchedule, get_device
from stable_baselines3.common.vec_env import DummyVecEnv

from mcwm_agents.agents.config import AgentConfig, without_fixed_options
from mcwm_agents.errors import InputError, unknown
from mcwm_agents.interaction import envs, episode_state
from mcwm_agents.saving import archive
from mcwm_agents.saving.state import restore, snapshot
from mcwm_agents.world_models.candidates import check_stored_candidates


class PersistentAlgorithm(OffPolicyAlgorithm):
    """SB3 saves the policy and the plain attributes. The components in `saved` go in as plain data."""

    config_class: ClassVar[type[AgentConfig]]
    saved: ClassVar[tuple[str, ...]]
    # What `_setup_model` makes anew.
    _rebuilt: ClassVar[tuple[str, ...]]
    # The name in the file, which a user's subclass inherits.
    _kind: ClassVar[str]
    # What `load` may set besides the configuration.
    _load_arguments: ClassVar[tuple[str, ...]] = (
        *("action_noise", "eval_env", "rules", "seed", "stats_window_size", "tensorboard_log", "verbose"),
    )

    @abstractmethod
    def _finish_loading(self, same_target: bool | None) -> None:
        """Apply the changes that `load` was given to the state that it has restored."""

    @abstractmethod
    def _prepare_to_save(self) -> None:
        """Bring the state up to date, since `save` may be called in the middle of a step."""

    def _excluded_save_params(self) -> list[str]:
        # An id can be made again. A live environment or a factory is the caller's to pass to `load`.
        live = ["eval_env"] if isinstance(getattr(self, "sim_env", None), str) else ["eval_env", "sim_env"]
        return [*super()._excluded_save_params(), *self.saved, *self._rebuilt, *live]

    def save(
        self,
        path: archive.Location,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Write the agent with its replay, atomically. `exclude=["replay_buffer"]` makes the file smaller."""
        self._prepare_to_save()
        exclude = set(exclude or ())
        sb3_zip = io.BytesIO()
        super().save(sb3_zip, exclude, set(include or ()) - set(self.saved))
        state = self._saved_state() | dict.fromkeys(exclude & {"replay_buffer"})
        archive.write(path, sb3_zip, self._kind, state)

    def _saved_state(self) -> dict[str, Any]:
        return dict(snapshot(self))

    @classmethod
    def load(
        cls,
        path: archive.Location,
        env: envs.EnvSource | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        same_target: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Like SB3's, so it runs code from the file. Each of `kwargs` takes effect, or is refused.

        :param same_target: whether `env` is the target that the agent was trained on. By default that is
            judged from the env's class, its arguments and its MuJoCo model.
        """
        settings = cls.config_class.model_fields.keys()
        custom_objects = without_fixed_options(custom_objects or {})
        custom_objects.setdefault("policy_class", cls.policy_aliases["MlpPolicy"])
        if custom_objects.get("learning_rate") == 0:
            # RL Zoo's `enjoy` passes this for a model that it will only run.
            custom_objects["learning_rate"] = ConstantSchedule(0.0)
        # A stored schedule that cannot be unpickled has to be replaced before it is read.
        changes = {
            name: custom_objects.pop(name) for name in settings & custom_objects.keys() - {"learning_rate"}
        }
        kwargs = without_fixed_options(kwargs)
        known = {*settings, *cls._load_arguments}
        if strangers := sorted(kwargs.keys() - known):
            raise InputError(unknown("setting", strangers[0], known))
        changes |= {name: kwargs.pop(name) for name in settings & kwargs.keys()}
        if "stats_window_size" in kwargs:
            kwargs |= {"_stats_window_size": kwargs.pop("stats_window_size"), "ep_info_buffer": None}

        sb3_zip, state = archive.read(path, cls._kind, get_device(device))
        if "candidates" in kwargs:
            check_stored_candidates(state["_world"], kwargs["candidates"] or {})
        kwargs |= archive.migrated_attributes(sb3_zip)
        kwargs |= {"_changes": changes, "_recipe": env if envs.is_recipe(env) else None}
        venv = None if env is None else envs.open_target(env)
        with ExitStack() as on_failure:
            if venv is not None and envs.is_recipe(env):
                on_failure.callback(venv.close)
            model = super().load(
                sb3_zip, venv, device, custom_objects, print_system_info, force_reset, **kwargs
            )
            on_failure.pop_all()
        restore(model, state)
        model._finish_loading(same_target)
        model.set_random_seed(kwargs.get("seed"))
        return model

    def _episode_state(self) -> dict[str, Any] | None:
        """The episodes in progress, which `save` leaves out, or None if they cannot be put back exactly."""
        in_episode = isinstance(self.env, DummyVecEnv) and self._last_obs is not None
        state = episode_state.capture(self.env.envs[0]) if in_episode else None  # type: ignore[union-attr]
        return state and {"env": state, "obs": np.asarray(self._last_obs).tolist()}

    def _resume_episode(self, state: dict[str, Any]) -> bool:
        """Says whether the episodes could be put back, which needs the env to be wrapped as it was."""
        assert isinstance(self.env, DummyVecEnv)
        if not episode_state.is_known(self.env.envs[0]):
            return False
        self.env.reset()
        episode_state.restore(self.env.envs[0], state["env"])
        self._last_obs = np.array(state["obs"], dtype=self.observation_space.dtype)
        return True
