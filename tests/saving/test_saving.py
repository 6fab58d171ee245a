import copy
import io
import json
import os
import threading
import zipfile

import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from toys import Slider, same, saved, slider_simulator, tiny_mcwm, tiny_sac, whole_state, world_of

from mcwm_agents import MCWM, EnsembleSAC
from mcwm_agents.errors import InputError

OBS = np.random.default_rng(0).normal(size=(20, 2))


def actions(model):
    return model.predict(OBS, deterministic=True)[0].tolist()


@pytest.mark.parametrize("steps", [0, 30, 100])
def test_loads_whole_without_an_environment(steps):
    model = tiny_mcwm(budget=100).learn(steps)
    loaded = MCWM.load(saved(model), device="cpu")
    assert actions(loaded) == actions(model)
    assert same(whole_state(loaded), whole_state(model))
    assert loaded.diagnostics() == model.diagnostics()
    if steps == 100:
        assert loaded.equations() == model.equations()
    with pytest.raises(InputError, match="needs an environment"):
        loaded.learn(10)


@pytest.mark.parametrize("route", ["direct", "residual"])
@pytest.mark.parametrize("pause", [33, 60, 105])
def test_save_and_resume_equals_the_uninterrupted_run(route, pause):
    def start():
        return tiny_mcwm(lambda: Slider(ends_beyond=1.9), route=route, budget=140, buffer_size=90)

    first = start().learn(pause)
    envs = {"eval_env": Slider(ends_beyond=1.9), "sim_env": slider_simulator}
    resumed = MCWM.load(saved(first), first.get_env(), "cpu", force_reset=False, **envs)
    resumed.learn(140 - pause, reset_num_timesteps=False)
    assert world_of(resumed).termination.fitted
    assert same(whole_state(resumed), whole_state(start().learn(140)))


def test_a_deep_copy_trains_on_its_own():
    model = tiny_sac()
    twin = copy.deepcopy(model)
    assert actions(twin.learn(80)) == actions(model.learn(80))


def test_every_parameter_group_moves_after_a_load():
    model = MCWM.load(saved(tiny_mcwm().learn(85)), Slider, restoration=None)
    parameters = [*model.policy.parameters(), model._learner.log_alpha]
    before = [parameter.clone() for parameter in parameters]
    model.learn(1)
    assert not any(map(torch.equal, before, parameters))


def test_a_simulator_given_by_id_is_remembered_and_a_live_one_is_asked_for():
    by_id = saved(tiny_mcwm(sim_env="Toy/SliderSim-v0", budget=70).learn(30))
    assert MCWM.load(by_id, "Toy/Slider-v0").learn(40).access["simulator"] == 100

    simulator = slider_simulator()
    simulator.unpicklable = threading.Lock()
    live = saved(tiny_mcwm(sim_env=simulator, budget=70).learn(30))
    with pytest.raises(InputError, match="needs a simulator"):
        MCWM.load(live, Slider).learn(40)


def test_a_model_without_its_replay_predicts_and_learns_once_it_is_given_back(tmp_path):
    model = tiny_sac().learn(80)
    model.save_replay_buffer(tmp_path / "replay")
    loaded = EnsembleSAC.load(saved(model, exclude=["replay_buffer"]), Slider)
    assert actions(loaded) == actions(model)
    with pytest.raises(InputError, match="load_replay_buffer"):
        loaded.learn(5)
    loaded.load_replay_buffer(tmp_path / "replay")
    assert loaded.learn(5).replay_buffer.size() == 85


@pytest.mark.parametrize("size", [20, 200])
def test_replay_loads_into_a_buffer_of_another_size(size):
    model = tiny_sac(buffer_size=50).learn(80)
    loaded = EnsembleSAC.load(saved(model), Slider, buffer_size=size)
    assert torch.equal(loaded.replay_buffer.latest(999).obs, model.replay_buffer.latest(size).obs)
    assert loaded.learn(5).replay_buffer.size() == min(size, 55)


def test_numpy_scalars_survive():
    numbers = {"gamma": np.float32(0.5), "batch_size": np.int64(8), "seed": np.int64(3)}
    model = tiny_mcwm(**numbers, learning_rate=lambda _: np.float64(1e-3), refit={"every": np.int32(10)})
    loaded = MCWM.load(saved(model.learn(np.int64(80))))
    assert (loaded.gamma, loaded.batch_size, loaded.seed, loaded.refit["every"]) == (0.5, 8, 3, 10)


@pytest.mark.filterwarnings("ignore:this CPU emulates bfloat16")
def test_a_model_loads_in_another_precision():
    model = tiny_sac(precision="bfloat16").learn(80)
    loaded = EnsembleSAC.load(saved(model), precision="float32")
    assert (model.diagnostics()["precision"], loaded.diagnostics()["precision"]) == ("bfloat16", "float32")
    assert actions(loaded) == actions(model)


def test_load_checks_its_overrides():
    file = saved(tiny_sac())
    assert (
        EnsembleSAC.load(file, gamma=0.5, policy_kwargs={"net_arch": [16, 16]})._learner.config.gamma == 0.5
    )
    for overrides, message in (
        ({"gamma": 2}, "gamma"),
        ({"gama": 1}, "did you mean"),
        ({"use_sde": True}, "use_sde"),
    ):
        with pytest.raises(InputError, match=message):
            EnsembleSAC.load(file, **overrides)


def test_a_deployed_route_cannot_be_forced_afterwards():
    file = saved(tiny_mcwm(route="direct").learn(70))
    with pytest.raises(InputError, match="'direct' is deployed"):
        MCWM.load(file, Slider, route="residual").learn(1)


def test_parameters_and_the_policy_travel_alone(tmp_path):
    trained, other = tiny_sac().learn(80), tiny_sac(seed=1)
    other.set_parameters(trained.get_parameters())
    trained.policy.save(tmp_path / "policy.pt")
    assert actions(other) == actions(trained) == actions(type(trained.policy).load(tmp_path / "policy.pt"))


@pytest.mark.parametrize("name", ["agent", "lr0.001", "agent.zip", "new/folder/agent"])
def test_every_name_gets_one_zip_suffix(tmp_path, name):
    tiny_sac(gamma=0.5).save(str(tmp_path / name))
    assert list(tmp_path.rglob("*.*")) == [tmp_path / f"{name.removesuffix('.zip')}.zip"]
    assert EnsembleSAC.load(str(tmp_path / name)).gamma == 0.5


def test_a_failed_save_leaves_the_last_file_whole(tmp_path, monkeypatch):
    model, path = tiny_sac(), tmp_path / "agent.zip"
    model.save(path)
    content = path.read_bytes()

    def disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == content


def test_the_wrong_file_is_refused_by_name():
    good = saved(tiny_sac())
    newer = io.BytesIO()
    with zipfile.ZipFile(newer, "w") as archive:
        archive.writestr("mcwm.json", json.dumps({"format_version": 99}))
    for file, message in (
        (good, "saved by EnsembleSAC"),
        (io.BytesIO(good.getvalue()[:-500]), "truncated"),
        (newer, "format version 99"),
        (saved(SAC("MlpPolicy", Slider(), buffer_size=1)), "not saved by an MC-WM agent"),
    ):
        with pytest.raises(InputError, match=message):
            MCWM.load(file)


def test_sb3s_set_parameters_reads_the_file(tmp_path):
    trained, other = tiny_sac().learn(80), tiny_sac(seed=1)
    trained.save(tmp_path / "agent")
    other.set_parameters(tmp_path / "agent")
    assert actions(other) == actions(trained)
