import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from runs import TOY, WALKER, summary, train
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import Slider, same, stored, tiny_mcwm, tiny_plus, tiny_sac

from mcwm_agents import MCWM
from mcwm_agents.zoo.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("scratch_folder")]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir()}


def resume(steps):
    return main(["train", "--resume", "--run-dir", "r", "-n", str(steps)])


@pytest.mark.parametrize("algo", ["mcwm", "mcwm_plus", "sac"])
def test_a_finished_run_is_extended_to_a_new_total(algo, capsys):
    assert train(algo, "r", env=TOY[: 2 if algo == "sac" else 4]) == 0
    first, files = summary("r"), contents("r")
    assert resume(120) == 0 and resume(100) == 2 and contents("r") == files
    assert "n_timesteps is 120 there and 100 here" in capsys.readouterr().err

    assert resume(200) == 0
    record = summary("r")
    access = record["access"]
    assert (access["target_train"], access["target_test"], record["extended_from"]) == (200, 60, [120])
    assert access["simulator"] == first["access"]["simulator"]
    assert record["updates"] - first["updates"] == (80 if algo == "sac" else 160)
    assert record["validation"][:2] == first["validation"] and record["validation"][-1]["online_step"] == 140
    assert json.loads(Path("r/summary-120.json").read_text()) == first
    assert main(["report", "r", "--out", "report"]) == 0
    if algo == "mcwm":
        old, new = MCWM.load("r/model-120.zip"), MCWM.load("r/model.zip")
        assert same(stored(new, 200).obs[:120], stored(old, 120).obs)


def evaluated(capsys, *words):
    capsys.readouterr()
    assert main(["evaluate", *words, "--json", "--episodes", "3"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_bare_model_is_evaluated_and_so_is_another_shift(capsys):
    assert train("target_sac", "r") == 0
    shutil.copy("r/model.zip", "bare.zip")
    assert (
        evaluated(capsys, "bare.zip", "--env", WALKER)
        == evaluated(capsys, "r/model.zip")
        == summary("r")["test"]
    )
    heavy = evaluated(capsys, "r", "--env-kwargs", "shift.mass:2")
    assert heavy == evaluated(capsys, "bare", "--env", WALKER, "--env-kwargs", "shift.mass:2")
    assert heavy["return_mean"] != summary("r")["test"]["return_mean"]
    for words, message in (
        ([], "pass --env"),
        (["--env", "Pendulum-v1"], "the observation_space of Pendulum-v1"),
    ):
        assert main(["evaluate", "bare.zip", *words]) == 2 and message in capsys.readouterr().err


def test_another_env_gets_the_return_of_the_policy_played_by_hand(capsys):
    model, env, total = tiny_sac().learn(80), Slider(drift=0.5), 0
    model.save("bare")
    obs = env.reset(seed=20_000)[0]
    for _ in range(10):
        obs, reward, *_ = env.step(model.predict(obs, deterministic=True)[0])
        total += reward
    assert evaluated(capsys, "bare.zip", "--env", "Toy/SliderSim-v0")["episodes"][0][
        "return"
    ] == pytest.approx(total)


def test_a_bare_file_of_sb3_needs_its_algorithm_and_trust(capsys):
    SAC("MlpPolicy", Slider(), policy_kwargs={"net_arch": [4]}).save("bare")
    words = ["evaluate", "bare.zip", *TOY[:2]]
    assert main(words) == 2 and "--algo" in capsys.readouterr().err
    assert main([*words, "--algo", "sac"]) == 2 and "--trusted" in capsys.readouterr().err
    assert main([*words, "--algo", "sac", "--trusted"]) == 0


def exported(source, obs):
    assert main(["export", source, "policy.onnx"]) == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    kind = np.float64 if session.get_inputs()[0].type == "tensor(double)" else np.float32
    return session.run(None, {"observation": obs.astype(kind)})[0]


def in_units(factor, offset, drift=1.5):
    space = Slider().observation_space
    return lambda: gym.wrappers.TransformObservation(Slider(drift), lambda obs: factor * obs + offset, space)


OBS = np.column_stack([np.linspace(-30, 30, 301), np.ones(301)])


@pytest.mark.parametrize(
    ("make", "factor", "offset", "settings"),
    [
        (tiny_plus, 1e3, 5, {}),
        (tiny_plus, 1e-2, 1e6, {}),
        (tiny_mcwm, 1, 0, {"scaling": False}),
        (tiny_mcwm, 1, 0, {"policy_kwargs": {"activation_fn": "tanh"}}),
    ],
)
def test_onnx_gives_the_actions_of_predict(make, factor, offset, settings):
    model = make(
        in_units(factor, offset), sim_env=in_units(factor, offset, 0.5), learning_rate=1e-2, **settings
    )
    model.learn(100).save("agent")
    wanted = model.predict(factor * OBS + offset, deterministic=True)[0]
    np.testing.assert_allclose(exported("agent.zip", factor * OBS + offset), wanted, atol=2e-5)
    assert np.ptp(wanted) > 0.1


def test_onnx_takes_a_flat_row_in_physical_units_for_a_dict_under_vec_normalize():
    space = spaces.Dict(dict.fromkeys("xy", spaces.Box(-99, 99, (1,))))
    split = lambda obs: {"x": obs[..., :1], "y": obs[..., 1:]}  # noqa: E731
    env = VecNormalize(
        DummyVecEnv([lambda: gym.wrappers.TransformObservation(Slider(), split, space)]), clip_obs=1e3
    )
    model = tiny_sac(env, validation=None, learning_rate=1e-2).learn(100)
    model.save("agent")
    wanted = model.predict(env.normalize_obs(split(OBS)), deterministic=True)[0]
    np.testing.assert_allclose(exported("agent.zip", OBS), wanted, atol=1e-4)


def test_onnx_holds_the_normalisation_of_a_stock_agents_run():
    assert train("sac", "r", env=TOY[:2], normalize=True) == 0
    normaliser = VecNormalize.load("r/vecnormalize.pkl", DummyVecEnv([Slider]))
    wanted = SAC.load("r/model.zip").predict(normaliser.normalize_obs(OBS), deterministic=True)[0]
    np.testing.assert_allclose(exported("r", OBS), wanted, atol=2e-5)
