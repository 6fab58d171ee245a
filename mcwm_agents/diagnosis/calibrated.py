"""A simulator with fitted parameters, as an env and as XML."""

import warnings
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from mcwm_agents.diagnosis.parameters import DELAY, Family
from mcwm_agents.errors import InputError, one_line
from mcwm_agents.interaction import twins
from mcwm_agents.interaction.envs import env_rules
from mcwm_agents.interaction.names import coordinate_names
from mcwm_envs.physics import without_total_mass_warning


class Calibrated(gym.Wrapper):
    """Takes over a MuJoCo env, and gives it the model of `family` under `parameters`."""

    def __init__(self, env: gym.Env, family: Family, parameters: Mapping[str, float]) -> None:
        super().__init__(env)
        self.family, self.waiting = family, deque[np.ndarray]()
        self.rules, (self.observation_names, self.action_names) = env_rules(env), coordinate_names(env)
        self.calibrate(parameters)

    def calibrate(self, parameters: Mapping[str, float]) -> None:
        self.parameters = dict(parameters)
        model = self.family.scaled(parameters)
        twins.copy_model(model, self.unwrapped.model)  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of a MuJoCo env is built anew from its arguments.
        vars(self).update(state)
        self.calibrate(self.parameters)

    def reset(self, **kwargs: Any) -> Any:
        self.waiting.clear()
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        self.waiting.append(np.array(action))
        due = len(self.waiting) > self.parameters.get(DELAY, 0)
        return self.env.step(self.waiting.popleft() if due else np.zeros_like(action))


def as_xml(source: str, family: Family, parameters: Mapping[str, float]) -> str:
    """The file `source`, with the calibrated model's values. A delay is no part of a model."""
    model = family.scaled(parameters)
    try:
        with without_total_mass_warning(), warnings.catch_warnings():
            # MuJoCo writes this attribute itself, and then warns of it.
            warnings.filterwarnings("ignore", ".*'meaninertia' is deprecated")
            spec = mujoco.MjSpec.from_file(source)
            for folder in (
                ("meshdir", "texturedir") if spec.meshes or any(t.file for t in spec.textures) else ()
            ):
                setattr(spec, folder, str(Path(source).absolute().parent / getattr(spec, folder)))
            spec.compiler.settotalmass = -1
            spec.compile()
            spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
            for index, body in enumerate(spec.bodies[1:], 1):
                body.explicitinertial, body.fullinertia = True, [np.nan] * 6
                body.mass, body.inertia = model.body_mass[index], model.body_inertia[index]
                body.ipos, body.iquat = model.body_ipos[index], model.body_iquat[index]
            spec.compile()
            spec.copy_back(model)
            return str(spec.to_xml())
    except ValueError as error:
        raise InputError(
            f"the calibrated model cannot be written from {source}: {one_line(error)}"
        ) from error
