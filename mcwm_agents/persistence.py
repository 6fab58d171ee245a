"""Saving and loading for our SB3 agents."""

import io
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import ConstantSchedule, get_device
from stable_baselines3.common.vec_env import DummyVecEnv

from mcwm_agents import archive, episode_state, pair
from mcwm_agents.config import BackboneConfig, without_fixed_options
from mcwm_agents.errors import InputError, unknown
from mcwm_agents.settings import parse
from mcwm_agents.state import restore, snapshot


class PersistentAlgorithm(OffPolicyAlgorithm):
    """SB3 saves the policy and the plain attributes. The components in `saved` go in as plain data."""

    config_class: ClassVar[type[BackboneConfig]]
    saved: ClassVar[tuple[str, ...]]
    # What `_setup_model` makes anew.
    _rebuilt: ClassVar[tuple[str, ...]]
    # The name in the file, which a user's subclass inherits.
    _kind: ClassVar[str]
    # What `load` may set besides the configuration.
    _load_arguments: ClassVar[tuple[str, ...]] = (
        "action_noise",
        "eval_env",
        "rules",
        "seed",
        "tensorboard_log",
        "verbose",
    )

    @property
    def _env_is_simulator(self) -> bool:
        """If so, a second env from the same id or factory is no target to validate on."""
        return getattr(self, "env_is_simulator", False)

    def _excluded_save_params(self) -> list[str]:
        # An id can be made again. A live environment or a factory is the caller's to pass to `load`.
        envs = ["eval_env"] if isinstance(getattr(self, "sim_env", None), str) else ["eval_env", "sim_env"]
        return [*super()._excluded_save_params(), *self.saved, *self._rebuilt, *envs]

    def save(
        self,
        path: archive.Location,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Write the agent with its replay, atomically. `exclude=["replay_buffer"]` makes the file smaller."""
        exclude = set(exclude or ())
        sb3_zip = io.BytesIO()
        super().save(sb3_zip, exclude, set(include or ()) - set(self.saved))
        state = self._saved_state() | dict.fromkeys(exclude & {"replay_buffer"})
        archive.write(path, sb3_zip, self._kind, state)

    def _saved_state(self) -> dict[str, Any]:
        return {**snapshot(self), "_env_is_simulator": self._env_is_simulator}

    @classmethod
    def load(
        cls,
        path: archive.Location,
        env: pair.EnvSource | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Like SB3's, so it runs code from the file. `kwargs` are checked as at construction."""
        kwargs = without_fixed_options(kwargs)
        known = {*cls.config_class.model_fields, *cls._load_arguments}
        if strangers := sorted(kwargs.keys() - known):
            raise InputError(unknown("setting", strangers[0], known))
        if "policy_kwargs" in kwargs:
            # SB3 compares these with the stored ones, which are spelt out in full.
            section = type(cls.config_class.model_fields["policy_kwargs"].default)
            kwargs["policy_kwargs"] = parse(section, kwargs["policy_kwargs"]).model_dump(mode="json")
        if custom_objects and custom_objects.get("learning_rate") == 0:
            # RL Zoo's `enjoy` passes this for a model that it will only run.
            custom_objects = custom_objects | {"learning_rate": ConstantSchedule(0.0)}
        sb3_zip, state = archive.read(path, cls._kind, get_device(device))
        env, twin = pair.open_target(env, kwargs.get("eval_env"))
        if not state.get("_env_is_simulator"):
            kwargs["eval_env"] = twin
        model = super().load(sb3_zip, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        restore(model, state)
        model.set_random_seed(kwargs.get("seed"))
        return model

    def _episode_state(self) -> dict[str, Any] | None:
        """The episodes in progress, which `save` leaves out, or None if they cannot be put back exactly."""
        state = episode_state.capture(self.env.envs[0]) if isinstance(self.env, DummyVecEnv) else None
        return state and {"env": state, "obs": np.asarray(self._last_obs).tolist()}

    def _resume_episode(self, state: dict[str, Any]) -> None:
        assert isinstance(self.env, DummyVecEnv)
        self.env.reset()
        episode_state.restore(self.env.envs[0], state["env"])
        self._last_obs = np.array(state["obs"], dtype=self.observation_space.dtype)
