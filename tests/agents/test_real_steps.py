"""No real step is lost, stored wrongly or wasted, and no env is left open."""

import gc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from runs import SETTINGS, summary, train
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor
from toys import Slider, same, saved, stored, tiny_darc, tiny_mcwm, tiny_plus, tiny_sac, whole_state

from mcwm_agents import MCWM
from mcwm_agents.errors import InputError
from mcwm_agents.zoo.algorithms import algorithm_class
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.yaml_io import dump_yaml

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("scratch_folder")]


class Plant(Slider):
    """Each instance is listed in the order of opening. One of them loses its link once."""

    opened, failure = [], {}

    def __init__(self, drift=1.5):
        super().__init__(drift)
        self.closed, self.number = 0, len(Plant.opened)
        Plant.opened.append(self)

    def _link(self, call):
        if Plant.failure == {"call": call, "instance": self.number, "after": len(self.history)}:
            Plant.failure = {}
            raise ConnectionError("link lost")

    def reset(self, **kwargs):
        self._link("reset")
        return super().reset(**kwargs)

    def step(self, action):
        assert not self.closed
        self._link("step")
        return super().step(action)

    def close(self):
        self.closed += 1


gym.register("Toy/Plant-v0", Plant, disable_env_checker=True)
PLANT = ("--env", "Toy/Plant-v0")


@pytest.fixture(autouse=True)
def no_plants():
    gc.collect()
    Plant.opened, Plant.failure = [], {}


@pytest.mark.parametrize(
    ("algo", "call", "instance", "after", "kept"),
    [
        ("target_sac", "step", 0, 103, 103),
        ("target_sac", "reset", 0, 100, 100),
        ("target_sac", "step", 1, 13, 120),
        ("darc", "step", 1, 85, 86),
        ("sac", "step", 0, 103, 103),
        ("sac", "reset", 0, 100, 100),
        ("sac", "step", 1, 13, 120),
    ],
)
def test_when_an_env_raises_the_run_resumes_from_its_very_last_step(algo, call, instance, after, kept):
    Plant.failure = {"call": call, "instance": instance, "after": after}
    simulator = ("--sim-env", "Toy/Plant-v0") if algo == "darc" else ()
    assert train(algo, "r", *simulator, env=PLANT) == 1
    assert algorithm_class(algo).load("r/checkpoint.zip").replay_buffer.size() == kept
    first, second = Plant.opened[0], len(Plant.opened)

    assert main(["train", "--resume", "--run-dir", "r"]) == 0
    record = summary("r")
    assert len(first.history) + len(Plant.opened[second].history) == record["access"]["target_train"] == 120
    assert (record["updates"], [point["online_step"] for point in record["validation"]]) == (51, [30, 60])
    assert record["access"]["target_validation"] == 20 + 3 * (kept == 120)
    assert {env.closed for env in Plant.opened} == {1}


@pytest.mark.parametrize(("call", "after"), [("step", 73), ("reset", 70)])
def test_in_python_learning_goes_on_after_an_error_with_true_rows(call, after):
    Plant.failure = {"call": call, "instance": 0, "after": after}
    model = tiny_sac(Plant, budget=100)
    with pytest.raises(ConnectionError):
        model.learn(100)
    # Whoever mends the link also moves the plant.
    Plant.opened[0].x = 1.234
    rows = stored(model.learn(100 - model.num_timesteps, reset_num_timesteps=False), 999)
    columns = np.stack([rows.obs[:, 0], rows.action[:, 0], rows.reward, rows.next_obs[:, 0]], axis=1)
    np.testing.assert_allclose(columns, Plant.opened[0].history, atol=1e-6)
    assert len(rows) == 100


@pytest.mark.parametrize(
    ("make", "step", "settings"),
    [
        (tiny_sac, 82, {"train_freq": 4, "gradient_steps": -1}),
        (tiny_sac, 120, {}),
        (tiny_mcwm, 60, {}),
        (tiny_mcwm, 90, {}),
        (tiny_plus, 80, {}),
    ],
)
def test_going_on_from_a_callbacks_file_is_the_run_that_never_stopped(make, step, settings):
    class Stop(CheckpointCallback):
        def _on_step(self):
            return super()._on_step() and self.n_calls < step

    first = make(budget=120, **settings).learn(120, Stop(step, "."))
    simulator = {"sim_env": first.sim_env} if make is tiny_mcwm else {}
    again = type(first).load(
        f"rl_model_{step}_steps", first.get_env(), force_reset=False, eval_env=Slider, **simulator
    )
    assert again.access["target_train"] == again.num_timesteps == step
    again.learn(120 - step, reset_num_timesteps=False)
    whole = make(budget=120, **settings).learn(120, CheckpointCallback(7, "."))
    assert same(whole_state(again), whole_state(whole))
    assert same(whole_state(whole), whole_state(make(budget=120, **settings).learn(120)))


@pytest.mark.parametrize(("calls", "steps", "rounds"), [(10, 10, 0), (30, 20, 3), (1, 1000, 2)])
def test_after_the_first_call_validation_takes_no_more_steps_than_training(calls, steps, rounds):
    model = tiny_sac(lambda: Slider(horizon=200), learning_starts=10**4)
    with pytest.warns(UserWarning, match="will not be trained"):
        before = model.learn(70).access["target_validation"]
        for _ in range(calls):
            model.learn(steps, reset_num_timesteps=False)
    assert model.access["target_validation"] - before == 200 * rounds <= calls * steps


@pytest.mark.filterwarnings("ignore:the env has no time limit", "ignore:the policy will not")
def test_an_env_without_a_time_limit_is_not_validated_without_end():
    model = tiny_sac(lambda: Slider(horizon=np.inf), validation={"episodes": 2, "checkpoints": 8}).learn(100)
    assert [point["online_step"] for point in model.diagnostics()["validation"]] == [5, 40]
    assert model.access["target_validation"] == 2 * 2 * 1_000
    # One that ends its own episodes is played to their end.
    model = tiny_sac(lambda: Slider(horizon=1_200), initial_steps=1_200).learn(1_204)
    assert {point["length_mean"] for point in model.diagnostics()["validation"]} == {1_200}


class Reusing(Slider):
    def __init__(self):
        super().__init__()
        self.reading = np.zeros(2)

    def reset(self, **kwargs):
        self.reading[:] = super().reset(**kwargs)[0]
        return self.reading, {}

    def step(self, action):
        self.reading[:], *rest = super().step(action)
        return self.reading, *rest


@pytest.mark.parametrize(
    "vectorised",
    [
        DummyVecEnv,
        lambda makers: VecMonitor(DummyVecEnv(makers)),
        lambda makers: SubprocVecEnv(makers, "fork"),
    ],
)
def test_a_reused_array_is_stored_as_it_was_in_any_vec_env(vectorised):
    env = vectorised([Reusing])
    inner = getattr(env, "venv", None)
    rows = stored(tiny_sac(env, validation=None).learn(80), 80)
    np.testing.assert_allclose(rows.next_obs[:, 0], np.array(env.get_attr("history")[0])[:, 3], atol=1e-6)
    assert getattr(env, "venv", None) is inner
    env.close()


@pytest.mark.parametrize("make", [tiny_darc, tiny_mcwm, tiny_plus])
def test_close_closes_what_the_agent_opened_and_nothing_else(make):
    own = Plant()
    model = make(Plant, sim_env="Toy/Plant-v0", eval_env=own).learn(70)
    model.close(), model.close()
    assert [env.closed for env in Plant.opened] == [0, 1, 1]


def test_envs_are_closed_after_a_refusal_and_when_the_agent_is_freed():
    with pytest.raises(InputError, match="needs a simulator"):
        tiny_mcwm(Plant, sim_env=None)
    assert [env.closed for env in Plant.opened] == [1, 1]

    model = tiny_mcwm(Plant, sim_env=Plant).learn(70)
    file, kept = saved(model), model.get_env()
    del model
    gc.collect()
    assert [env.closed for env in Plant.opened[2:]] == [0, 1, 1]
    assert MCWM.load(file, kept, validation=None).learn(5).access["target_train"] == 75
    del kept
    gc.collect()
    assert {env.closed for env in Plant.opened} == {1}


def test_set_env_closes_the_old_validation_env():
    model = tiny_sac(Plant)
    model.set_env(Slider())
    assert Plant.opened[1].closed == 1


def test_the_commands_close_every_env():
    assert train("mcwm", "r", "--sim-env", "Toy/Plant-v0", env=PLANT) == 0
    assert train("mcwm", "refused", env=PLANT) == 2
    assert main(["evaluate", "r"]) == 0
    study = {"seeds": [0], "tasks": [PLANT[1]], "methods": ["sac", "target_sac"], "n_timesteps": 120}
    Path("s.yml").write_text(dump_yaml(study | {"hyperparams": SETTINGS["sac"]}))
    assert main(["study", "s.yml", "--dry-run"]) == 0
    assert len(Plant.opened) > 10 and {env.closed for env in Plant.opened} == {1}
