"""A model file holds data, opening one runs none of its code, and nothing in it is skipped."""

import base64
import io
import json
import pickle
import shutil
import sys
import threading
import zipfile
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from runs import crashed, summary
from stable_baselines3 import SAC
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from toys import (
    Slider,
    every_agent,
    maker,
    same,
    saved,
    simulator_for,
    tiny_darc,
    tiny_mcwm,
    tiny_plus,
    tiny_sac,
    whole_state,
    world_of,
)

from mcwm_agents import DARC, MCWM, EnsembleSAC, MCWMPlus, Rules
from mcwm_agents.errors import InputError
from mcwm_agents.sac.policy import EnsembleSACPolicy
from mcwm_agents.saving import pickles, values
from mcwm_agents.saving.state import snapshot
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.run.sb3_trainer import ProtocolCallback

pytestmark = pytest.mark.usefixtures("scratch_folder")
SAMPLES = Path(__file__).parents[1] / "samples"
OLD = SAMPLES / "v1-code"
OBS = np.array([0.3, 1.0])


class Marks:
    """Unpickling it makes a file in the working folder."""

    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def edited(file, member, change):
    out = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return out


def with_attribute(file, name, value):
    entry = {":serialized:": base64.b64encode(cloudpickle.dumps(value)).decode()}
    return edited(file, "data", lambda data: json.dumps(json.loads(data) | {name: entry}))


def with_state(file, change):
    def rewritten(content):
        state, out = torch.load(io.BytesIO(content)), io.BytesIO()
        change(state)
        torch.save(state, out)
        return out.getvalue()

    return edited(file, "state.pt", rewritten)


@pytest.fixture
def user_code(monkeypatch):
    monkeypatch.syspath_prepend(OLD)
    yield __import__("user_code")
    del sys.modules["user_code"]


@every_agent
def test_a_file_holds_no_object_and_its_code_is_asked_for_before_a_step(make):
    code = {"rules": Rules(violation=lambda obs: obs[:, 0] > 0), "learning_rate": lambda _: 1e-3}
    model, env = make(**code).learn(75), Slider()
    with zipfile.ZipFile(file := saved(model)) as members:
        assert sorted(members.namelist()) == ["mcwm.json", "policy.pth", "state.pt", "system_info.txt"]
        for name in ("policy.pth", "state.pt"):
            assert torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(members.read(name))) == []

    # Saving it again does not forget what it lacks.
    loaded = make.cls.load(saved(make.cls.load(file)), env, validation=None, **simulator_for(make))
    assert loaded.predict(OBS, deterministic=True)[0] == model.predict(OBS, deterministic=True)[0]
    with pytest.raises(InputError, match=r"pass rules=\.\.\. and learning_rate=\.\.\. to `load`"):
        loaded.learn(5)
    assert not env.history
    loaded.rules, loaded.learning_rate = code.values()
    assert loaded.learn(5, reset_num_timesteps=False).num_timesteps == 80
    assert make.cls.load(file, Slider, rules=None, learning_rate=0.1, **simulator_for(make)).learn(1)


@pytest.mark.parametrize("make", [tiny_mcwm, tiny_plus])
def test_a_candidates_weights_survive_a_load_and_a_save_without_its_code(make, user_code):
    candidates = {"drift": user_code.Drift}
    model = make(candidates=candidates, route="drift").learn(75)
    without = make.cls.load(saved(model), Slider)
    with pytest.raises(InputError, match=r"candidates \['drift'\]: pass"):
        without.learn(1)
    again = make.cls.load(saved(without), Slider, candidates=candidates)
    assert same(whole_state(again), whole_state(model))
    assert world_of(again.learn(5)).router.candidates["drift"].model.change.any()


def test_a_candidate_can_be_added_until_the_first_routing(user_code):
    model = MCWMPlus.load(saved(tiny_plus().pretrain()), Slider, candidates={"drift": user_code.Drift})
    assert "drift_risk" in model.learn(70).diagnostics()["route"]
    for candidates in ({"other": user_code.Drift}, {"drift": user_code.Drift, "late": user_code.Drift}):
        with pytest.raises(InputError, match=r"candidates cannot change from \['drift'\]"):
            MCWMPlus.load(saved(model), candidates=candidates)


def test_sb3s_schedules_and_noise_are_data():
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3), theta=0.5, dtype=np.float64)
    model = tiny_sac(learning_rate=LinearSchedule(0.01, 0.002, 0.5), action_noise=noise).learn(75)
    loaded = EnsembleSAC.load(saved(model), Slider).learn(5)
    assert [loaded.lr_schedule(left) for left in (1, 0.75, 0)] == pytest.approx([0.01, 0.006, 0.002])
    assert (repr(loaded.action_noise), loaded.action_noise._theta) == (repr(noise), 0.5)


def test_a_policy_class_of_ones_own_is_asked_for():
    class Mine(EnsembleSACPolicy):
        pass

    file = saved(EnsembleSAC(Mine, Slider, buffer_size=10))
    with pytest.raises(InputError, match="as `policy`"):
        EnsembleSAC.load(file)
    assert type(EnsembleSAC.load(file, policy=Mine).policy) is Mine


def test_a_file_cannot_import_a_module_through_the_simulators_id(monkeypatch):
    Path("marking.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    file = with_state(
        saved(tiny_darc()), lambda state: state["arguments"].update(sim_env="marking:Toy/SliderSim-v0")
    )
    with pytest.raises(InputError, match="needs a simulator"):
        DARC.load(file, Slider).learn(70)
    assert not Path("ran").exists()
    assert DARC.load(file, Slider, trusted=True).learn(70) and Path("ran").exists()


class Counting(EnsembleSAC):
    seen = 0

    def _setup_model(self):
        super()._setup_model()
        self._head, self._late = torch.nn.Linear(1, 1), None

    def _after_step(self):
        self.seen += 1


def test_what_a_subclass_or_a_user_adds_is_saved_if_it_is_data_and_announced_if_not():
    model = maker(Counting)().learn(70)
    model.note, model.secret, model.lock = {"gains": np.arange(2.0), 3: (1, 2)}, 1, threading.Lock()
    with pytest.warns(UserWarning, match="lock is not saved"):
        file = saved(model, exclude=["secret"])
    loaded = Counting.load(file)
    assert (loaded.seen, loaded.note["gains"].tolist(), loaded.note[3]) == (70, [0, 1], (1, 2))
    assert same(loaded._head.state_dict(), model._head.state_dict()) and not hasattr(loaded, "secret")
    with pytest.raises(InputError, match="'_head', which this agent lacks"):
        EnsembleSAC.load(file)
    model._late = torch.nn.Linear(1, 1)
    with pytest.raises(InputError, match="'_late', which this agent lacks"):
        Counting.load(saved(model, exclude=["lock"]))
    given = EnsembleSAC.load(file, custom_objects={"_head": torch.nn.Linear(1, 1), "seen": 5})
    assert same(given._head.state_dict(), model._head.state_dict()) and given.seen == 5


def test_a_state_that_could_not_be_read_back_is_refused_when_it_is_saved():
    class Holder:
        state_keys = ("value",)
        value = np.arange(3)

    model = tiny_sac()
    model.holder = Holder()
    model.holder.value = np.ones(2)
    loaded = EnsembleSAC.load(saved(model), custom_objects={"holder": Holder()})
    assert loaded.holder.value.tolist() == [1, 1]
    model.holder.value = object()
    with pytest.raises(InputError, match="not data"):
        model.save("agent")
    assert not list(Path().iterdir())


def keys_of(state, path=()):
    for key, value in state.items():
        yield (*path, key)
        if isinstance(value, dict) and len(path) < 1 and key != "streams":
            yield from keys_of(value, (*path, key))


@pytest.mark.parametrize(
    "make", [tiny_darc, *(pytest.param(make, marks=pytest.mark.slow) for make in (tiny_mcwm, tiny_plus))]
)
def test_a_renamed_key_is_refused_and_never_leaves_a_part_untrained(make):
    model = make().learn(75)
    file, paths = saved(model), list(keys_of(snapshot(model._components())))
    assert len(paths) > 50
    for *parents, key in paths:

        def rename(state, parents=parents, key=key):
            owner = state["components"][parents[0]] if parents else state["components"]
            owner["renamed"] = owner.pop(key)

        with pytest.raises(InputError, match="the saved"):
            make.cls.load(with_state(file, rename))


def test_an_object_among_the_tensors_is_refused():
    with pytest.raises(InputError, match="something other than data"):
        EnsembleSAC.load(with_state(saved(tiny_sac()), lambda state: state["user_values"].update(x=Marks())))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["rules", "policy_class", "_last_obs", "observation_space", "gamma", "note"])
def test_a_pickle_in_a_file_of_format_1_is_never_run(name):
    with pytest.raises(InputError, match="holds code"):
        MCWM.load(with_attribute(SAMPLES / "v1/mcwm/model.zip", name, Marks()))
    assert not Path("ran").exists()


def test_code_in_a_file_of_format_1_is_passed_again_or_trusted(user_code):
    expected = json.loads((OLD / "expected.json").read_text())
    with pytest.raises(
        InputError, match=r"candidates=\.\.\. and learning_rate=\.\.\. and rules=.*trusted=True"
    ):
        MCWM.load(OLD / "model")
    code = {"rules": Rules(violation=user_code.too_fast), "candidates": {"drift": user_code.Drift}}
    for how in ({"trusted": True}, code | {"learning_rate": user_code.schedule}):
        model = MCWM.load(OLD / "model", "Pendulum-v1", **how)
        action = model.predict(np.array(expected["obs"]), deterministic=True)[0]
        assert action == pytest.approx(expected["action"], abs=1e-5)
        assert model._router.candidates["drift"].model.change.tolist() == expected["drift"]
        assert (model.lr_schedule(1), model.rules.violation) == (2e-3, user_code.too_fast)
        assert repr(model.action_noise) == repr(NormalActionNoise(np.zeros(1), np.full(1, 0.25)))
        assert (model.note["robot"], model.note["gains"].tolist()) == ("left", [1.5, 2])
        assert model.learn(20).access == {"target_train": 105, "target_validation": 0, "simulator": 100}


@pytest.mark.parametrize("path", [OLD / "replay.pkl", SAMPLES / "v2/replay.pkl"])
def test_a_stored_replay_buffer_opens(path):
    expected = json.loads((OLD / "expected.json").read_text())
    model = tiny_sac("Pendulum-v1", buffer_size=20)
    model.load_replay_buffer(path)
    replay = model.replay_buffer
    assert (replay.size(), replay.violations.sum()) == (85, expected["violations"])
    assert replay.rewards.sum(dtype=float) == pytest.approx(expected["reward_sum"])


def test_another_pickle_is_no_replay_buffer():
    SAC("MlpPolicy", Slider(), buffer_size=5).save_replay_buffer("sb3")
    Path("marks.pkl").write_bytes(pickle.dumps(Marks()))
    for name in ("sb3", "marks"):
        with pytest.raises(InputError, match="not saved by an MC-WM agent"):
            tiny_sac().load_replay_buffer(name)
    assert not Path("ran").exists()


NUMBERS = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0),
)


@given(NUMBERS, st.sampled_from([4, 5]), st.booleans())
def test_arrays_come_through_both_readers_as_they_were(array, protocol, transposed):
    array = array.T if transposed else array
    for found in (
        pickles.build(pickles.parse(pickle.dumps(array, protocol))),
        values.unpack(values.pack(array)),
    ):
        np.testing.assert_array_equal(found, array)
        assert (found.shape, found.dtype.name) == (array.shape, array.dtype.name)


@pytest.mark.parametrize("value", [np.array([None]), np.array(["text"]), print, lambda: 0, torch.nn.Tanh()])
def test_the_reader_builds_only_the_types_that_it_knows(value):
    with pytest.raises(values.NotData):
        pickles.build(pickles.parse(cloudpickle.dumps(value)))


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("name", ["policy_class", "_last_obs", "extra"])
def test_evaluating_an_sb3_agent_unpickles_nothing(version, name, capsys):
    shutil.copytree(SAMPLES / version / "sac", "r")
    assert main(["evaluate", "r", "--json"]) == 0
    clean = capsys.readouterr().out
    Path("r/model.zip").write_bytes(with_attribute("r/model.zip", name, Marks()).getvalue())
    assert main(["evaluate", "r", "--json"]) == 0
    assert capsys.readouterr().out == clean and not Path("ran").exists()


def test_resuming_an_sb3_agent_runs_a_pickle_only_if_it_is_trusted(capsys):
    crashed(
        ProtocolCallback,
        "_on_step",
        80,
        "sac",
        "r",
        checkpoint_seconds=0,
        policy_kwargs={"net_arch": [8], "activation_fn": "tanh"},
    )
    shutil.copytree("r", "clean")
    assert main(["train", "--resume", "--run-dir", "clean"]) == 0
    Path("r/checkpoint.zip").write_bytes(with_attribute("r/checkpoint.zip", "extra", Marks()).getvalue())
    assert main(["train", "--resume", "--run-dir", "r"]) == 2
    assert "holds code, as its extra" in capsys.readouterr().err and not Path("ran").exists()
    assert main(["train", "--resume", "--run-dir", "r", "--trusted"]) == 0
    assert Path("ran").exists() and summary("r")["test"] == summary("clean")["test"]
