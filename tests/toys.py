"""Small environments, datasets and agents whose right answers are known."""

import inspect
import io
from functools import partial
from pkgutil import resolve_name

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.logger import KVWriter, Logger

from mcwm_agents import MCWMPlus
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.data.units import Units
from mcwm_agents.registry import agent_classes
from mcwm_agents.saving.state import snapshot
from mcwm_agents.schema import merge
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.base import ModelSpec, Prediction
from mcwm_agents.world_models.splits import Split

HORIZON = 10


class Slider(gym.Env):
    """x' = x + a - drift, for the reward 1 - x'^2. The action drift - x earns 1 at every step.

    Its action bounds are asymmetric, and its second observation is constant.
    """

    def __init__(self, drift=1.5, reports=True, horizon=HORIZON, ends_beyond=np.inf, nan_at=None):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(-1.0, 3.0, (1,), np.float32)
        self.drift, self.reports, self.horizon = drift, reports, horizon
        self.ends_beyond, self.nan_at = ends_beyond, nan_at
        self.history = []
        self.seeds = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.x, self.t = self.np_random.uniform(-1, 1), 0
        return np.array([self.x, 1.0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        before = self.x
        self.x = float(np.clip(self.x + float(action[0]) - self.drift, -2, 2))
        self.t += 1
        reward = np.nan if len(self.history) + 1 == self.nan_at else 1 - self.x**2
        self.history.append((before, float(action[0]), reward, self.x))
        info = {"cost": float(self.x > 0.5)} if self.reports else {}
        return np.array([self.x, 1.0]), reward, abs(self.x) > self.ends_beyond, self.t >= self.horizon, info


slider_simulator = partial(Slider, drift=0.5)
for _name, _kwargs in {"Slider": {}, "SliderSim": {"drift": 0.5}, "Silent": {"reports": False}}.items():
    gym.register(f"Toy/{_name}-v0", entry_point=Slider, kwargs=_kwargs, disable_env_checker=True)

TINY_BACKBONE = {
    "initial_steps": 60,
    "learning_starts": 10,
    "batch_size": 16,
    "buffer_size": 5_000,
    "precision": "float32",
    "log_every": 20,
    "policy_kwargs": {"net_arch": [16, 16]},
    "validation": {"episodes": 1, "checkpoints": 2},
}
_BRIEF = {"epochs": 3, "refit_epochs": 2}
TINY = TINY_BACKBONE | {
    "sim_steps": 100,
    "ensemble": {"hidden": [16, 16], **_BRIEF},
    "residual": _BRIEF,
    "termination_head": _BRIEF,
    "refit": {"every": 20},
    "confidence": {"hidden": [16], "steps": 5},
    "imagination": {"every": 10, "rows": 25},
}
TINY_PLUS = TINY_BACKBONE | {
    "sim_steps": 100,
    "sim_random_steps": 40,
    "gradient_steps": 2,
    "sim_gradient_steps": 1,
    "ensemble": {"hidden": [16, 16], "batch_size": 32, "first_steps": 10, "refit_steps": 3},
    "residual": _BRIEF,
    "termination_head": _BRIEF,
    "refit": {"every": 20},
    "imagination": {"rows": 25},
}


_MODELS = {name: TINY[name] for name in ("ensemble", "termination_head", "refit", "imagination")}
# An agent that is not named here takes the settings of EnsembleSAC.
_TINY = {
    "MCWM": TINY,
    "MCWMPlus": TINY_PLUS,
    "MBPO": TINY_BACKBONE | _MODELS,
    "DARC": TINY_BACKBONE | {"classifier": {"warm_up": 5}},
    "FinetuneSAC": TINY_BACKBONE | {"sim_steps": 100, "sim_random_steps": 40, "sim_gradient_steps": 1},
    "PooledSAC": TINY_BACKBONE | {"gradient_steps": 1},
    "RandomizedSAC": TINY_BACKBONE | {"initial_steps": 0},
    "PAR": TINY_BACKBONE | {"sim_ratio": 1, "encoder": {"hidden": [16], "features": 8, "steps": 20}},
    "VGDF": TINY_BACKBONE
    | {"sim_ratio": 1, "refit_every": 20}
    | {"ensemble": {"hidden": [16], "members": 3, "batch_size": 32, "first_steps": 10, "refit_steps": 3}},
    "H2O": TINY_BACKBONE | {"sim_ratio": 1, "classifier": {"hidden": [16]}},
}


def tiny_settings(class_name):
    return _TINY.get(class_name, TINY_BACKBONE)


def simulator_for(make, simulator=slider_simulator):
    """The `sim_env` argument, if the agent's signature has one."""
    return {"sim_env": simulator} if "sim_env" in inspect.signature(make.cls).parameters else {}


def maker(cls):
    def make(env=Slider, **settings):
        has_its_own = (isinstance(env, str) and env.startswith("MCWM/")) or "pretrained" in settings
        defaults = tiny_settings(cls.__name__) | {"seed": 0, "device": "cpu"}
        if "self_randomizing" in cls.config_class.model_fields:
            defaults["self_randomizing"] = not has_its_own
        return cls(
            "MlpPolicy", env, **merge(defaults | ({} if has_its_own else simulator_for(make)), settings)
        )

    make.cls, make.__name__ = cls, cls.__name__
    return make


# A function that builds a tiny agent, for each class in the registry.
MAKERS = {name: maker(resolve_name(path)) for name, path in agent_classes().items()}
tiny_sac, tiny_darc, tiny_mbpo = MAKERS["EnsembleSAC"], MAKERS["DARC"], MAKERS["MBPO"]
tiny_mcwm, tiny_plus = MAKERS["MCWM"], MAKERS["MCWMPlus"]
tiny_finetune, tiny_pooled, tiny_par = MAKERS["FinetuneSAC"], MAKERS["PooledSAC"], MAKERS["PAR"]
tiny_vgdf, tiny_h2o = MAKERS["VGDF"], MAKERS["H2O"]
tiny_randomized = MAKERS["RandomizedSAC"]
every_class = pytest.mark.parametrize("make", MAKERS.values())
# Tests of the loop that all agents share leave those that add least to it to `make test-slow`.
_LATER = (tiny_mbpo, tiny_finetune, tiny_pooled, tiny_randomized, tiny_par, tiny_vgdf, tiny_h2o)
_CASES = {make: pytest.param(make, marks=[pytest.mark.slow] * (make in _LATER)) for make in MAKERS.values()}
every_agent = pytest.mark.parametrize("make", _CASES.values())
every_agent_with_target_steps = pytest.mark.parametrize(
    "make", [case for make, case in _CASES.items() if make is not tiny_randomized]
)


def logged(env, rows, seed=0):
    """Uniform steps of `env`, as the arrays of an .npz file."""
    env.action_space.seed(seed)
    obs, steps = env.reset(seed=seed)[0], []
    for _ in range(rows):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, info = env.step(action)
        steps.append((obs, action, reward, next_obs, terminated, info.get("cost", 0)))
        obs = env.reset()[0] if terminated or truncated else next_obs
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "costs")
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


def saved(model, **kwargs):
    file = io.BytesIO()
    model.save(file, **kwargs)
    return file


def unscaled(model, rows):
    """Rows that the agent has drawn or imagined, in the env's units."""
    return Transitions(*(column.float() for column in vars(model.policy.units.rows_out(rows)).values()))


def stored(model, count):
    return Transitions(
        *(column.float() for column in vars(model.replay_buffer.latest_unscaled(count)).values())
    )


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def plain_forward(net, x, exact=False, frozen=False):
    """An MLP as ordinary float32 layers under autograd, one member at a time."""
    outputs = []
    for member, rows in enumerate(x.expand(net.members, *x.shape[-2:])):
        for depth, (weight, bias) in enumerate(net.layers):
            rows = torch.nn.functional.layer_norm(rows, rows.shape[-1:]) if depth and net.layer_norm else rows
            rows = getattr(torch.nn.functional, net.activation)(rows) if depth else rows
            rows = rows @ weight[member] + bias[member]
        outputs.append(rows)
    return torch.stack(outputs)


def dataset(dynamics, rows, seed=0, obs_size=2, action_size=1):
    """Uniform states and actions in [-1, 1], through `dynamics(obs, action) -> (next_obs, reward)`."""
    x = 2 * torch.rand(rows, obs_size + action_size, generator=generator(seed)) - 1
    obs, action = x[:, :obs_size], x[:, obs_size:]
    next_obs, reward = dynamics(obs, action)
    return Transitions.of(obs, action, reward, next_obs)


class Known:
    """A world model that follows given dynamics exactly."""

    def __init__(self, dynamics):
        self.dynamics = dynamics

    def predict(self, obs, action, generator=None):
        return Prediction(*self.dynamics(obs, action), torch.zeros(len(obs), obs.shape[1] + 1))


class Recorder(KVWriter):
    """Keeps what a model logs, apart from wall-clock figures."""

    def __init__(self, model):
        self.rows = []
        model.set_logger(Logger(None, [self]))

    def write(self, key_values, key_excluded, step=0):
        self.rows.append({"step": step} | {k: v for k, v in key_values.items() if not k.startswith("time/")})

    def series(self, key):
        return {row["step"]: row[key] for row in self.rows if key in row}


def same(a, b):
    """Bit-for-bit equality of nested tensors and plain data."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    return torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b


def whole_state(model):
    """All that training has changed, apart from timings, the env's traits and the stream of `predict`."""
    state = snapshot(model._components()) | {"policy": model.policy.state_dict()}
    del state["timer"], state["target"], state["streams"]["predict"]
    return state


def split(train, holdout):
    rows = Transitions.join(train, holdout)
    return Split.by_masks(rows, 0, torch.arange(len(rows)) >= len(train))


def model_spec(obs_size=2, action_size=1):
    units = Units(obs_size, -np.ones(action_size), np.ones(action_size))
    return ModelSpec(obs_size, action_size, units, Streams(0), PhaseTimer())


def world_of(model):
    """The component that holds an agent's router, termination head and imagination."""
    return model._world if isinstance(model, MCWMPlus) else model._rollouts
