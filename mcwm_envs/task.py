"""What turns a stock Gymnasium body into a task: a shift by domain, constraints and their diagnostics."""

import math
from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.spaces import Box
from gymnasium.utils import EzPickle

from mcwm_envs.arguments import choice
from mcwm_envs.constraints import parse_constraints
from mcwm_envs.physics import build_model
from mcwm_envs.randomizer import Randomizer
from mcwm_envs.rules import Limit, Plausibility, Range, TaskRules
from mcwm_envs.shifts import Shift, levels_of

OWN_ARGUMENTS = ("domain", "shift", "randomize", "constraints", "observe_position")
# Other stock arguments would change the observation or the termination behind the rules' back.
STOCK_ARGUMENTS: tuple[str, ...] = (
    *("render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config"),
    *("max_geom", "visual_options", "reset_noise_scale"),
)
WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


@dataclass(frozen=True)
class Preset:
    """A named task: each domain's shift, and fixed constraints."""

    simulator: Mapping[str, Any] = field(default_factory=dict)
    target: Mapping[str, Any] = field(default_factory=dict)
    limits: tuple[Limit, ...] = ()
    wall: float | None = None
    plausibility: Plausibility | None = None
    stock_kwargs: Mapping[str, Any] = field(default_factory=dict)


class Task(MujocoEnv, EzPickle):
    """List this before the stock class among a body's bases."""

    # Raised by hand, on a task's own class, whenever its steps are meant to change.
    results_version: ClassVar[int] = 1
    action_names: ClassVar[tuple[str, ...]]
    stock_names: ClassVar[tuple[str, ...]]
    position_names: ClassVar[tuple[str, ...]] = ("x",)
    healthy: ClassVar[tuple[Range, ...]] = ()
    safety_gymnasium_speed: ClassVar[float]
    fastest_observed: ClassVar[float] = math.inf
    stock_arguments: ClassVar[tuple[str, ...]] = STOCK_ARGUMENTS
    preset: ClassVar[Preset] = Preset()
    _ctrl_cost_weight: float

    def __init__(
        self,
        domain: str = "target",
        *,
        shift: Mapping[str, Any] | None = None,
        randomize: Mapping[str, Any] | None = None,
        constraints: Mapping[str, Any] | None = None,
        observe_position: bool = False,
        **kwargs: Any,
    ) -> None:
        preset = self.preset
        self.domain = choice("domain", domain, ("target", "simulator"))
        for name in kwargs:
            choice("argument", name, (*OWN_ARGUMENTS, *self.stock_arguments))
        if not isinstance(observe_position, bool):
            raise ValueError(f"observe_position must be true or false, got {observe_position!r}")
        if constraints and preset.limits:
            raise ValueError(f"{type(self).__name__} has its own constraints: use the plain body for others")
        # The target's shift is checked in both domains, since twins are made from the same arguments.
        self._shift = Shift.parse({**preset.target, **levels_of(shift)}, self.action_names)
        if domain == "simulator":
            self._shift = Shift.parse(preset.simulator, self.action_names)

        super().__init__(**preset.stock_kwargs, **kwargs)
        # After the stock constructor, which records its own arguments: copies are rebuilt from these.
        own = {"shift": shift, "constraints": constraints, "observe_position": observe_position}
        EzPickle.__init__(self, domain, randomize=deepcopy(randomize), **deepcopy(own), **kwargs)
        self._randomizer = (
            Randomizer(deepcopy(randomize), self.action_names, self.model) if randomize else None
        )
        self._delay, self._noise = self._shift.action_delay, self._shift.observation_noise

        self._positions = len(self.position_names) if observe_position else 0
        assert self.observation_space.shape is not None
        (stock_size,) = self.observation_space.shape
        names = self.observation_names = (
            self.stock_names[:stock_size] + self.position_names[: self._positions]
        )
        self.observation_space = Box(-np.inf, np.inf, (len(names),), np.float64)
        if preset.wall is not None:
            constraints = {"wall": preset.wall}
        limits, wall = parse_constraints(
            constraints, names, self.safety_gymnasium_speed, self.fastest_observed
        )
        self.rules = TaskRules(preset.limits + limits, wall, self.healthy, preset.plausibility)
        self._action_shape = (len(self.action_names),)
        self._broken = [self.action_names.index(name) for name in self._shift.broken]
        self._waiting: deque[np.ndarray] = deque()

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = build_model(self.fullpath, self._shift)
        screen = model.vis.global_
        screen.offwidth, screen.offheight = (
            max(screen.offwidth, self.width),
            max(screen.offheight, self.height),
        )
        return model, mujoco.MjData(model)

    @property
    def nominal_model(self) -> mujoco.MjModel:
        """The model without this episode's draw of `randomize`."""
        return self.model if self._randomizer is None else self._randomizer.nominal

    def reset_model(self) -> Any:
        if self._randomizer is not None:
            self._use_levels(self._randomizer.draw(self.np_random))
        return super().reset_model()

    def _use_levels(self, levels: Mapping[str, Any]) -> None:
        assert self._randomizer is not None
        drawn = self._randomizer.apply(levels, self.model)
        self._delay = self._shift.action_delay + drawn.action_delay
        self._noise = math.hypot(self._shift.observation_noise, drawn.observation_noise)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        obs, stock_info = super().reset(seed=seed, options=options)
        self._waiting.clear()
        # A vector env returns this in place of a step's info when it resets itself.
        info = stock_info | {"violation": False, "cost": 0.0, "violation_cause": "", "violation_penalty": 0.0}
        if self._randomizer is not None:
            info["randomized"] = deepcopy(self._randomizer.levels)
        return self._observed(obs, info), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        shift, rules, action = self._shift, self.rules, np.asarray(action)
        if action.shape != self._action_shape:
            raise ValueError(f"expected an action of shape {self._action_shape}, got {action.shape}")
        if shift.broken or self._delay:
            action = self._applied(action.copy())
        obs, stock_reward, terminated, _, stock_info = super().step(action)

        # In plain floats, since NumPy's overhead would be a tenth of HalfCheetah's step.
        info: dict[str, Any] = stock_info
        reward, penalty, cause = float(stock_reward), 0.0, ""
        values = obs.tolist() if rules.limits else None
        for limit in rules.limits:
            if (excess := limit.excess(values)) > 0:
                penalty, cause = penalty + limit.penalty(excess), cause or limit.cause
        if rules.wall is not None and rules.wall.passed(info["x_position"]):
            reward, cause, terminated = 0.0, "wall", True
        info["violation"], info["cost"] = bool(cause), 1.0 if cause else 0.0
        info["violation_cause"], info["violation_penalty"] = cause, penalty
        return self._observed(obs, info), reward - penalty, bool(terminated), False, info

    def _applied(self, action: np.ndarray) -> np.ndarray:
        for index in self._broken:
            action[index] = 0
        self._waiting.append(action)
        return self._waiting.popleft() if len(self._waiting) > self._delay else np.zeros_like(action)

    def do_simulation(self, ctrl: np.ndarray, n_frames: int) -> None:
        """Without the stock check of the action's shape, which `step` has made."""
        self._step_mujoco_simulation(ctrl, n_frames)

    def control_cost(self, action: np.ndarray) -> Any:
        """The stock value. Skipping `np.sum`'s wrapper pays for most of what a task adds to a step."""
        return self._ctrl_cost_weight * np.add.reduce(np.square(action))

    def _observed(self, obs: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        if self._positions:
            # At the end, so that every other coordinate keeps its index.
            obs = np.concatenate([obs, self.data.qpos[: self._positions]])
        if self._noise:
            info["true_observation"] = obs
            obs = obs + self.np_random.normal(0.0, self._noise, len(obs))
        return obs

    def _snapshot(self) -> dict[str, Any]:
        """The episode in progress, as plain data. `qpos` and `qvel` alone would not repeat it exactly."""
        physics = np.empty(mujoco.mj_stateSize(self.model, WHOLE_STATE))
        mujoco.mj_getState(self.model, self.data, physics, WHOLE_STATE)
        return {
            "physics": physics.tolist(),
            # Ant's next reward reads `xpos`, which lags `qpos` and so cannot be computed again.
            "xpos": self.data.xpos.tolist(),
            "generator": self.np_random.bit_generator.state,
            "waiting": [(action.tolist(), action.dtype.name) for action in self._waiting],
        } | ({} if self._randomizer is None else {"randomized": self._randomizer.levels})

    def _restore(self, snapshot: dict[str, Any]) -> None:
        if self._randomizer is not None:
            self._use_levels(snapshot["randomized"])
        mujoco.mj_setState(self.model, self.data, np.array(snapshot["physics"]), WHOLE_STATE)
        self.data.xpos[:] = snapshot["xpos"]
        self.np_random.bit_generator.state = snapshot["generator"]
        self._waiting = deque(np.array(action, dtype) for action, dtype in snapshot.get("waiting", ()))


def planar_names(joints: tuple[str, ...]) -> tuple[str, ...]:
    """The observation of a body that moves in the x-z plane."""
    return ("height", "pitch", *joints, "x_vel", "z_vel", "pitch_vel", *(f"{j}_vel" for j in joints))
