import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from runs import crashed, results, train
from toys import logged, saved, tiny_sac

from mcwm_agents import EnsembleSAC
from mcwm_agents.zoo.cli import main

HOPPER = "MCWM/Hopper-v5"
RANGES = {
    "mass": [0.7, 1.3],
    "gravity": [0.5, 1],
    "actuator_strength": {"foot": [0, 1]},
    "action_delay": [0, 2],
}


def test_each_episode_is_that_of_the_shift_that_was_drawn():
    env, drawn = gym.make(HOPPER, shift={"gravity": 2}, randomize=RANGES), []
    actions = np.random.default_rng(0).uniform(-1, 1, (5, 3))
    for episode in range(12):
        levels = env.reset(seed=None if episode else 0)[1]["randomized"]
        fixed = gym.make(HOPPER, shift=levels | {"gravity": 2 * levels["gravity"]})
        fixed.reset()
        fixed.unwrapped.set_state(env.unwrapped.data.qpos, env.unwrapped.data.qvel)
        for action in actions:
            np.testing.assert_allclose(env.step(action)[0], fixed.step(action)[0], atol=1e-9)
        drawn.append(levels)
    masses = {levels["mass"] for levels in drawn}
    assert len(masses) == 12 and 0.7 <= min(masses) < 1 < max(masses) <= 1.3
    assert {levels["action_delay"] for levels in drawn} == {0, 1, 2}


def test_a_seed_repeats_the_draws_in_a_copy_too():
    env = gym.make(HOPPER, domain="simulator", randomize=RANGES)
    first, again = (logged(own, 80)["observations"] for own in (env, pickle.loads(pickle.dumps(env))))
    assert np.array_equal(first, again) and np.array_equal(first, logged(env, 80)["observations"])


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"mas": [1, 2]}, "did you mean 'mass'"),
        ({"mass": 2}, "must be a range"),
        ({"mass": [0, 2]}, "above 0"),
        ({"mass": [2, 1]}, "from low to high"),
        ({"mass": {"tail": [1, 2]}}, "unknown limb"),
        ({"action_delay": [0, 1.5]}, "whole number"),
        ({"limb_size": [1, 2]}, "cannot be randomized"),
    ],
)
def test_a_bad_range_is_refused(ranges, message):
    with pytest.raises(ValueError, match=message):
        gym.make(HOPPER, randomize=ranges)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_draw_is_not_taken_for_an_edit_or_a_new_target():
    model = tiny_sac(gym.make(HOPPER, randomize=RANGES)).learn(80).learn(10)
    loaded = EnsembleSAC.load(saved(model), gym.make(HOPPER, randomize=RANGES))
    assert loaded.diagnostics()["validation"] == model.diagnostics()["validation"] != []
    with pytest.warns(UserWarning, match="differs in its randomize"):
        EnsembleSAC.load(saved(model), HOPPER)


def test_a_run_in_a_randomized_simulator_resumes_exactly(scratch_folder):
    task = "--env", HOPPER, "--sim-env-kwargs", f"randomize:{json.dumps(RANGES)}"
    assert train("sim_sac", "whole", env=task) == 0
    crashed(EnsembleSAC, "_store_transition", 57, "sim_sac", "cut", env=task, just_saved=True)
    assert main(["train", "--resume", "--run-dir", "cut"]) == 0
    assert results("cut") == results("whole")
