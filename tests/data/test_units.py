"""Whatever a coordinate's unit or offset, an agent does the same."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from runs import WALKER, train
from toys import (
    TINY,
    TINY_PLUS,
    Slider,
    every_class,
    logged,
    saved,
    simulator_for,
    tiny_mcwm,
    tiny_plus,
)

from mcwm_agents import MCWM, MCWMPlus, RoutedWorldModel, Rules
from mcwm_agents.schema import leaves
from mcwm_agents.zoo.run.config import read_run_config
from mcwm_agents.zoo.yaml_io import read_yaml


class Measured(gym.Wrapper):
    """A slider that is read, driven and paid in other units."""

    def __init__(self, drift=1.5, unit=1.0, offset=0.0, pay=1.0, throttle=1.0):
        super().__init__(Slider(drift, ends_beyond=1.9))
        self.unit, self.offset, self.pay, self.throttle = unit, offset, pay, throttle
        self.action_space = gym.spaces.Box(-throttle, 3 * throttle, (1,))

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return self.offset + self.unit * obs, info

    def step(self, action):
        obs, reward, *rest = self.env.step(action / np.float32(self.throttle))
        return self.offset + self.unit * obs, self.pay * reward, *rest


def outcome(make, unit=1.0, offset=0.0, **units):
    def env(drift=1.5):
        return Measured(drift, unit, offset, **units)

    rules = Rules(violation=lambda obs: (obs[:, 0] - offset) / unit > 0.5)
    simulator = simulator_for(make, env(0.5))
    model = make(env, rules=rules, **simulator).learn(100)
    obs = offset + unit * np.stack([np.linspace(-1, 1, 9), np.ones(9)], axis=1)
    actions = model.predict(obs, deterministic=True)[0] / units.get("throttle", 1)
    facts = {name: model.diagnostics().get(name) or {} for name in ("route", "trust")}
    return actions, {name: value for name, value in leaves(facts) if isinstance(value, float)}


@every_class
def test_the_policy_the_risks_and_the_trust_are_the_same_in_any_units(make):
    actions, figures = outcome(make)
    for units in (
        {"unit": 1e3, "offset": 1e9, "pay": 1e4},
        {"unit": 1e-9, "pay": 1e-8, "throttle": 2.0**-30},
    ):
        other_actions, other_figures = outcome(make, **units)
        np.testing.assert_allclose(other_actions, actions, atol=2e-3)
        assert other_figures == pytest.approx(figures, rel=0.02)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1e4, 0), (0.01, 5e4)])
def test_the_correction_finds_a_small_gap_and_is_written_in_the_users_units(unit, offset):
    """The gap is −0.003·p·v, in a system whose state moves by a hundredth of its range in a step."""

    def rows(coupling, seed):
        draw = np.random.default_rng(seed)
        obs, action = draw.uniform(-1, 1, (1500, 2)), draw.uniform(-1, 1, (1500, 1))
        change = 0.01 * np.stack([obs[:, 1], action[:, 0] - coupling * obs[:, 0] * obs[:, 1]], 1)
        before, after = (x * [1, unit] + [0, offset] for x in (obs, obs + change))
        flags = {"rewards": obs[:, 0], "terminals": np.zeros(1500)}
        return {"observations": before, "actions": action, "next_observations": after, **flags}

    ensemble = {"hidden": [32], "epochs": 30, "learning_rate": 0.01}
    world = RoutedWorldModel(route="residual", ensemble=ensemble, residual={"epochs": 5})
    world.fit(rows(0, 0), rows(0.3, 1))
    test = rows(0.3, 2)
    p, v = test["observations"].T
    scope = {"p": p, "v": v, "u": test["actions"][:, 0], "sin": np.sin, "cos": np.cos}
    exec(world.equations(["p", "v"], ["u"]), scope)
    np.testing.assert_allclose(scope["delta_v"], -0.003 * p * (v - offset), atol=2e-4 * unit)
    assert scope["delta_p"] == 0
    predicted = world.predict(test["observations"], test["actions"])[0]
    assert np.abs(predicted - test["next_observations"])[:, 1].mean() < 2e-4 * unit


class Waking(Slider):
    """Its second coordinate is rounding noise at first, and later moves by thousands."""

    def step(self, action):
        obs, *rest = super().step(action)
        return obs + np.array([0, self.x * (1e-15 if len(self.history) < 75 else 1e3)]), *rest


@pytest.mark.parametrize("make", [tiny_mcwm, tiny_plus])
def test_a_coordinate_that_starts_to_move_late_gets_a_scale(make):
    model = make(Waking).learn(130)
    assert 0.5 < model.replay_buffer.latest(130).next_obs[:, 1].abs().max() <= 10
    assert model.diagnostics()["trust"]["imagined_rows"]["non_finite"] == 0


def test_a_users_candidate_works_in_the_envs_units():
    seen = []

    class Watching(torch.nn.Module):
        def fit(self, train, holdout):
            seen.append(train)

        refit = fit

        def predict(self, obs, action, generator=None):
            x = (obs[:, 0] - 500 + 100 * (action[:, 0] - 1.5)).clamp(-200, 200)
            return torch.stack([x + 500, obs[:, 1]], 1), 1 - (x / 100) ** 2, torch.zeros(len(x), 3)

    data = logged(Measured(unit=100, offset=500), 100)
    world = RoutedWorldModel(candidates={"mine": lambda *args: Watching()}, ensemble={"epochs": 1})
    assert world.fit(data, data).selected == "mine" and world.risks["mine"] < 1e-5
    assert np.abs(seen[0].reward.numpy()[:, None] - data["rewards"]).min(1).max() < 1e-6


def test_scaling_is_off_only_for_the_papers_methods_on_its_tasks(scratch_folder):
    def scaled(env, cls=MCWM, settings=TINY):
        model = cls("MlpPolicy", env, **settings)
        assert cls.load(saved(model)).scaling == model.scaling
        return model.scaling

    assert not scaled(WALKER) and not scaled(gym.make(WALKER, max_episode_steps=9))
    assert scaled("MCWM/Walker2d-v5") and scaled(gym.make(WALKER, shift={"mass": 2}))
    assert scaled(WALKER, MCWMPlus, TINY_PLUS) and scaled(WALKER, settings=TINY | {"scaling": True})

    assert train("sim_sac", "paper") == 0
    assert read_yaml(scratch_folder / "paper/config.yml")["hyperparams"]["scaling"] is False
    assert train("sim_sac", "other", "--conf-file", "paper/config.yml", env=("--env", "MCWM/Hopper-v5")) == 0
    assert read_run_config(scratch_folder / "other/config.yml").hyperparams["scaling"] is True
