"""A user's own environments, signals, rules, logged data and candidate models."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from runs import summary, train
from toys import (
    Recorder,
    Slider,
    every_agent,
    logged,
    same,
    saved,
    simulator_for,
    slider_simulator,
    stored,
    tiny_mcwm,
    tiny_sac,
    unscaled,
    whole_state,
    world_of,
)

from mcwm_agents import MCWM, RoutedWorldModel, Rules
from mcwm_agents.errors import InputError, TrainingError
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.zoo.cli import main


class Odd(gym.Env):
    """Any shapes and types, with bounds that scaling rounds off. It reuses its array."""

    def __init__(self, obs_shape, action_shape, dtype):
        self.observation_space = Box(-np.inf, np.inf, obs_shape, dtype)
        self.action_space = Box(0.1, 700.3, action_shape, dtype)
        self.obs = np.zeros(obs_shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[...], self.t = self.np_random.normal(size=self.obs.shape), 0
        return self.obs, {}

    def step(self, action):
        assert action.dtype == self.action_space.dtype and self.action_space.contains(np.asarray(action))
        self.obs += action.mean() / 700
        self.t += 1
        return self.obs, -self.obs.sum(), False, self.t == 7, {}


@every_agent
@pytest.mark.parametrize(
    "spaces", [((3,), (2,), np.float64), ((2, 3), (2, 2), np.float32), ((), (), np.float32)]
)
def test_any_box_pair_trains(make, spaces):
    simulator = simulator_for(make, Odd(*spaces))
    model = make(lambda: Odd(*spaces), **simulator).learn(90)
    rows = stored(model, 90)
    moved = (rows.next_obs - rows.obs).mean(1)
    torch.testing.assert_close(moved, rows.action.mean(1) / 700, atol=1e-5, rtol=0)
    model.actor.net.layers[-1][1].data.fill_(50)
    action, _ = model.predict(np.zeros(spaces[0]), deterministic=True)
    assert model.action_space.contains(np.asarray(action)) and action.min() == pytest.approx(700.3)


def test_an_episode_that_never_ends_is_cut_and_announced():
    with pytest.warns(UserWarning, match="no time limit"):
        model = tiny_sac(lambda: Slider(horizon=np.inf), validation={"max_steps": 13}).learn(80)
    assert model.access["target_validation"] == 2 * 13


class Renamed(gym.Wrapper):
    def __init__(self, value=lambda cost: 0.25 * cost):
        super().__init__(Slider())
        self.value = value

    def step(self, action):
        *step, info = super().step(action)
        return *step, {"hazard": self.value(info["cost"]), "cost": 1.0}


def test_violations_come_from_the_named_key():
    model = tiny_mcwm(Renamed, violation_key="hazard").learn(100)
    rows = stored(model, 100)
    assert torch.equal(rows.violation.bool(), rows.next_obs[:, 0] > 0.5)
    expected = evaluate(model.policy.act, Slider(), [10_000])["violations_mean"]
    assert model.diagnostics()["validation"][-1]["violations_mean"] == expected

    with pytest.warns(UserWarning, match="violation_key='hazrd'"):
        assert (
            tiny_sac(Renamed, violation_key="hazrd").learn(80)._validator.curve[0]["violations_mean"] is None
        )
    with pytest.raises(TrainingError, match=r"step 0, info\['hazard'\] is nan"):
        tiny_sac(lambda: Renamed(lambda cost: np.nan), violation_key="hazard").learn(80)


def test_with_no_signal_the_cost_is_off():
    model = tiny_mcwm(lambda: Slider(reports=False))
    log = Recorder(model)
    model.learn(100)
    assert set(log.series("train/violation_cost").values()) == {0}
    assert not log.series("rollout/ep_violations_mean")


RULES = Rules(
    violation=lambda next_obs: next_obs[:, 0] > 0.5,
    terminated=lambda next_obs: next_obs[:, 0] < -0.5,
    plausible=lambda obs, action, reward, next_obs: action[:, 0] < 2,
)


class Ruled(Slider):
    rules = RULES


gym.register("Toy/Ruled-v0", entry_point=Ruled, kwargs={"reports": False}, disable_env_checker=True)


@pytest.mark.parametrize(
    "given", [{"env": lambda: Slider(reports=False), "rules": RULES}, {"env": "Toy/Ruled-v0"}]
)
def test_a_users_rules_judge_real_and_imagined_rows(given):
    model = tiny_mcwm(**given, termination="rule", imagination={"rows": 200}).learn(100)
    real, imagined = stored(model, 100), unscaled(model, world_of(model).imagination.rows)
    for rows in (real, imagined):
        assert torch.equal(rows.violation.bool(), rows.next_obs[:, 0] > 0.5) and rows.violation.any()
    assert torch.equal(imagined.terminated.bool(), imagined.next_obs[:, 0] < -0.5)
    assert imagined.action.max() < 2 and model.diagnostics()["trust"]["rejection_rate"] > 0.1
    assert MCWM.load(saved(model), **given)._target.rules.violation(np.ones((1, 2)))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (Rules(violation=lambda next_obs: next_obs[0] > 0), "one bool a row"),
        (Rules(plausible=lambda next_obs: True), r"plausible\(obs, action, reward, next_obs\) fails"),
        ({"violation": len}, "must be a Rules"),
    ],
)
def test_a_wrong_rule_is_found_before_any_step(rules, message):
    with pytest.raises(InputError, match=message):
        tiny_mcwm(rules=rules)


def test_logged_transitions_stand_in_for_the_simulator_and_the_initial_steps(tmp_path):
    data = logged(Slider(ends_beyond=1.9), 70)
    np.savez(tmp_path / "sim.npz", **logged(slider_simulator(), 150))
    env = Slider()
    model = tiny_mcwm(env, eval_env=Slider, sim_env=None, sim_data=tmp_path / "sim.npz", target_data=data)
    with pytest.raises(InputError, match="pass it to `load` again"):
        MCWM.load(saved(model), Slider).learn(30)
    model.learn(30)

    assert model.access == {
        "target_train": 30,
        "target_logged": 70,
        "target_validation": 20,
        "simulator": 150,
    }
    assert (len(env.history), model._n_updates) == (30, 2 * 21)
    assert model.diagnostics()["validation"][-1]["target_access"] == 120
    rows = stored(model, 100)[:70]
    for ours, theirs in zip(vars(rows).values(), data.values(), strict=False):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert rows.terminated.any() and rows.violation.any()


def spoilt(name, value):
    data = logged(Slider(), 70)
    data[name] = value(data[name])
    return {key: array for key, array in data.items() if array is not None}


@pytest.mark.parametrize("role", ["sim_data", "target_data"])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (spoilt("rewards", lambda r: np.where(np.arange(70) == 9, np.nan, r)), "rewards is NaN .* row 9"),
        (spoilt("observations", lambda o: o * 1e300), "observations is NaN or infinite"),
        (spoilt("next_observations", lambda o: o[:, :1]), r"next_observations has \(70, 1\) .* \(70, 2\)"),
        (spoilt("actions", lambda a: a[:-1]), r"actions has \(69, 1\)"),
        (spoilt("actions", lambda a: a - 1), "actions lie outside"),
        (spoilt("terminals", lambda t: t + 0.5), "neither 0 nor 1"),
        (spoilt("terminals", lambda t: None) | {"terminated": np.zeros(70)}, "is it 'terminated'"),
        (spoilt("rewards", lambda r: r[:0]), "no rows"),
        (spoilt("rewards", lambda r: np.array([{}] * 70)), "not a rectangular array of numbers"),
        (logged(Slider(), 4), r"\(4\) must be 10 or more|each part needs at least one"),
    ],
)
def test_a_bad_dataset_is_refused(role, data, message, tmp_path):
    np.savez(tmp_path / "rows.npz", **data)
    simulator = {"sim_env": None} if role == "sim_data" else {}
    with pytest.raises(InputError, match=message):
        tiny_mcwm(**simulator, **{role: tmp_path / "rows.npz"})


def test_logged_data_and_an_envs_rules_from_the_command_line(scratch_folder, capsys):
    np.savez("sim.npz", **logged(slider_simulator(), 150))
    np.savez_compressed("real.npz", **logged(Slider(), 70))
    data = "--sim-data", "sim.npz", "--target-data", "real.npz"
    assert train("mcwm", "r", *data, env=("--env", "Toy/Ruled-v0")) == 0
    record = summary("r")
    assert record["access"].items() >= {"target_train": 120, "target_logged": 70, "simulator": 150}.items()
    assert record["provenance"]["files"].keys() == {"sim_data", "target_data", "env"}
    assert main(["evaluate", "r"]) == 0
    assert capsys.readouterr().out.count(f"violations  {record['test']['violations_mean']:.2f}") == 2

    Path("real.npz").write_bytes(Path("real.npz").read_bytes()[:-50])
    assert train("mcwm", "other", *data, env=("--env", "Toy/Ruled-v0")) == 2
    assert "real.npz is truncated" in capsys.readouterr().err


def test_a_humanoid_trains_with_a_smaller_library_and_says_so():
    with pytest.warns(UserWarning, match="without cross products: its 69,945 features"):
        model = tiny_mcwm("Humanoid-v5", sim_env="Humanoid-v5", residual={"additions": {"rounds": 0}})
    assert model._router.candidates["residual"].sparse.library.size == 3_515
    dense = tiny_mcwm("Humanoid-v5", sim_env="Humanoid-v5", route="residual", residual={"backend": "dense"})
    assert dense.learn(85).diagnostics()["residual"]["state_parameters"] == 366 * 64 + 65 * 64 + 65 * 348


class Oracle(torch.nn.Module):
    """Knows the target, and counts its fits."""

    def __init__(self, obs_size, action_size, generator):
        super().__init__()
        self.register_buffer("fits", torch.tensor(0))

    def fit(self, train, holdout):
        self.fits += 1

    refit = fit

    def predict(self, obs, action, generator=None):
        x = (obs[:, 0] + action[:, 0] - 1.5).clamp(-2, 2)
        return torch.stack([x, obs[:, 1]], dim=1), 1 - x**2, torch.zeros(len(x), 3)


def test_a_users_candidate_is_routed_to_refitted_and_saved():
    model = tiny_mcwm(candidates={"oracle": Oracle}).learn(100)
    route = model.diagnostics()["route"]
    assert route["selected"] == "oracle" and route["oracle_risk"] < 1e-5
    assert MCWM.load(saved(model), candidates={"oracle": Oracle})._router.candidates["oracle"].model.fits == 3


def test_a_candidate_that_loses_changes_nothing():
    states = [
        whole_state(tiny_mcwm(route="direct", candidates=c).learn(90)) for c in (None, {"oracle": Oracle})
    ]
    assert same(states[0]["policy"], states[1]["policy"])
    for candidates, message in (({"direct": Oracle}, "cannot be named"), ({"x": lambda *a: 1}, "nn.Module")):
        with pytest.raises(InputError, match=message):
            tiny_mcwm(candidates=candidates)


def test_the_world_model_on_its_own():
    def rows(count, drag, seed):
        obs, action = np.random.default_rng(seed).uniform(-1, 1, (2, count, 1))
        outcome = {"next_observations": obs + np.sin(4 * action) - drag * obs**2, "rewards": obs[:, 0]}
        return {"observations": obs, "actions": action, "terminals": np.zeros(count), **outcome}

    ensemble = {"hidden": [32, 32], "epochs": 30, "batch_size": 64, "learning_rate": 1e-2}
    world = RoutedWorldModel(ensemble=ensemble)
    with pytest.raises(InputError, match="not fitted"):
        world.predict([0], [0])
    with pytest.raises(InputError, match=r"sim_data has \(2, 1\)"):
        world.fit(logged(Slider(), 50), rows(50, 0, 0))
    world.fit(rows(4000, 0.0, 0), rows(100, 0.7, 1))

    assert world.selected == "residual" and world.risks["residual"] < world.risks["direct"]
    scope = {"v": np.array([0.0, 0.5, 0.9]), "u": 0.2, "sin": np.sin, "cos": np.cos}
    exec(world.equations(["v"], ["u"]), scope)
    np.testing.assert_allclose(scope["delta_v"], -0.7 * scope["v"] ** 2, atol=0.05)
    next_obs, reward = world.predict([0.5], [0.2])
    assert (next_obs.shape, reward.shape) == ((1,), ())
    np.testing.assert_allclose([*next_obs, reward], [0.5 + np.sin(0.8) - 0.175, 0.5], atol=0.1)
    assert world.predict(np.zeros((7, 1)), np.zeros((7, 1)))[0].shape == (7, 1)
    with pytest.raises(InputError, match="expected rows of 1 observation"):
        world.predict(np.zeros((7, 2)), np.zeros((7, 1)))
