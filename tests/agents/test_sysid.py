import gymnasium as gym
import numpy as np
import pytest
from runs import crashed, results, summary, train
from toys import logged, same, saved, tiny_plus

from mcwm_agents import EnsembleSAC, MCWMPlus, Rules
from mcwm_agents.errors import InputError
from mcwm_agents.zoo.cli import main

HOPPER = "MCWM/Hopper-v5"
BRIEF = {"calibrate": True, "calibration": {"steps": 120, "initial_steps": 30}, "rerouting": None}


@pytest.fixture(autouse=True)
def a_short_probe(monkeypatch):
    monkeypatch.setattr("mcwm_agents.agents.mcwm_plus.calibration.PROBE_STEPS", 200)


def agent(shift, **settings):
    return tiny_plus(gym.make(HOPPER, shift=shift), **{"sim_env": None} | BRIEF | settings)


def test_it_learns_in_the_targets_physics_under_the_targets_rule_and_counts_the_fit_apart():
    shift, simulator = {"gravity": 0.5, "action_delay": 1}, gym.make(HOPPER)
    rules = Rules(violation=lambda next_obs: next_obs[:, 5] > 0)
    model = agent(shift, sim_env=simulator, rules=rules).learn(100)
    facts = model.diagnostics()
    assert facts["calibration"]["parameters"] == pytest.approx(shift, rel=0.01)
    assert facts["route"]["selected"] == "calibrated" and simulator.unwrapped.model.opt.gravity[2] == -9.81
    assert (model.access["simulator"], facts["updates"]) == (100 + 120, 61 + 2 * 31 + 91)
    assert model.access["simulator_fit"] > 1_000

    rows, target = (
        model._world.calibrated.simulator.replay.latest_unscaled(120),
        gym.make(HOPPER, shift=shift),
    )
    assert 0 < rows.violation.mean() < 1 and same(rows.violation.bool(), rows.next_obs[:, 5] > 0)
    target.reset()
    target.unwrapped.set_state(np.append(0, rows.obs[0, :5]), rows.obs[0, 5:].numpy())
    np.testing.assert_allclose(
        [target.step(a.numpy())[0] for a in rows.action[:5]], rows.next_obs[:5], atol=1e-4
    )
    assert MCWMPlus.load(saved(model)).diagnostics()["calibration"] == facts["calibration"]


def test_a_failed_fit_falls_back_on_the_learned_models():
    models = {
        "ensemble": {"hidden": [64, 64], "first_steps": 300, "learning_rate": 1e-2},
        "initial_steps": 200,
    }
    facts = agent({"limb_size": 0.5}, **models).learn(215).diagnostics()
    assert facts["calibration"]["parameters"] == {} and facts["calibration"]["steps"] == 0
    assert facts["route"]["selected"] != "calibrated"


def test_exact_physics_wins_however_wrong_the_tuned_models_reward_is(monkeypatch):
    model = agent({"gravity": 0.5})
    tuned = model._world.router.candidates["tuned"]

    def predict(*inputs, right=tuned.predict):
        prediction = right(*inputs)
        return prediction._replace(reward=prediction.reward + 100)

    monkeypatch.setattr(tuned, "predict", predict)
    route = model.learn(70).diagnostics()["route"]
    assert route["selected"] == "calibrated" and route["tuned_risk"] > 5 * route["direct_risk"]


def test_it_calibrates_from_a_log_alone_after_a_shared_pretraining(tmp_path):
    tiny_plus(HOPPER).pretrain().save(tmp_path / "file")
    log = logged(gym.make(HOPPER, shift={"mass": 1.5}), 100)
    model = agent({}, pretrained=tmp_path / "file", target_data=log, offline_steps=20).learn(0)
    assert model.diagnostics()["calibration"]["parameters"] == pytest.approx({"mass": 1.5}, rel=0.01)
    assert model.access["target_train"] == 0 and model.access["simulator"] > 200


def test_a_simulator_that_is_not_mujoco_is_refused_before_any_step():
    with pytest.raises(InputError, match="not a Gymnasium MuJoCo env"):
        tiny_plus(calibrate=True)


def test_a_run_calibrates_again_and_resumes_exactly(scratch_folder):
    task = "--env", HOPPER, "--env-kwargs", "shift.gravity:0.5"
    assert train("mcwm_sysid", "whole", env=task) == 0
    crashed(EnsembleSAC, "_store_transition", 93, "mcwm_sysid", "cut", env=task, just_saved=True)
    assert main(["train", "--resume", "--run-dir", "cut"]) == 0
    assert results("cut") == results("whole")
    calibration = summary("whole")["calibration"]
    assert [own["target_rows"] for own in calibration["rounds"]] == [60, 120] and calibration["steps"] == 120
