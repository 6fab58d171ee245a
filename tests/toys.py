"""Small environments, datasets and agents whose right answers are known."""

import io
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.logger import KVWriter, Logger

from mcwm_agents import DARC, MBPO, MCWM, EnsembleSAC, MCWMPlus
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.saving.state import snapshot
from mcwm_agents.schema import merge
from mcwm_agents.world_models.base import Prediction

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


def tiny_plus(env=Slider, **settings):
    own = (isinstance(env, str) and env.startswith("MCWM/")) or "pretrained" in settings
    simulator = {} if own else {"sim_env": slider_simulator}
    return MCWMPlus("MlpPolicy", env, **merge(TINY_PLUS | {"seed": 0, "device": "cpu"} | simulator, settings))


def tiny_mcwm(env=Slider, **settings):
    simulator = {} if isinstance(env, str) and env.startswith("MCWM/") else {"sim_env": slider_simulator}
    return MCWM("MlpPolicy", env, **merge(TINY | {"seed": 0, "device": "cpu"} | simulator, settings))


def tiny_sac(env=Slider, **settings):
    return EnsembleSAC("MlpPolicy", env, **merge(TINY_BACKBONE | {"seed": 0, "device": "cpu"}, settings))


def tiny_mbpo(env=Slider, **settings):
    models = {name: TINY[name] for name in ("ensemble", "termination_head", "refit", "imagination")}
    return MBPO("MlpPolicy", env, **merge(TINY_BACKBONE | models | {"seed": 0, "device": "cpu"}, settings))


def tiny_darc(env=Slider, **settings):
    own = {"seed": 0, "device": "cpu", "sim_env": slider_simulator, "classifier": {"warm_up": 5}}
    return DARC("MlpPolicy", env, **merge(TINY_BACKBONE | own, settings))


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
    """Everything that training has changed, apart from timings and the stream of `predict`."""
    state = snapshot(model) | {"policy": model.policy.state_dict()}
    del state["_phases"], state["_streams"]["predict"]
    return state
