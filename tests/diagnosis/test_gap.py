from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
from servos import DRAG, MOTOR, STEP, Servo
from toys import Slider, logged, slider_simulator, tiny_sac

from mcwm_agents import diagnose
from mcwm_agents.errors import InputError
from mcwm_agents.zoo.cli import main

NAMES = Servo.observation_names, Servo.action_names


def log(rows, seed, **settings):
    return logged(gym.make("Toy/Servo-v0", **settings), rows, seed)


def terms(found):
    return {name: {term.name: term.coefficient for term in own.terms} for name, own in found.terms.items()}


def assert_drag_and_motor(found, unit=1.0):
    wanted = {"speed": -STEP * DRAG, "act_volts": unit * STEP * 10 * (MOTOR - 1)}
    assert terms(found) == {"speed": pytest.approx(wanted, rel=0.1)}
    assert [own.gap for own in found.coordinates.values()] == [False, True, False]


@pytest.mark.parametrize(
    ("simulator", "target", "compared_with"),
    [
        ({}, {}, "simulator"),
        ({"unit": 1e3}, {"unit": 1e3, "noise": 0.01}, "simulator"),
        ({"gusts": 0.01}, {"gusts": 0.01}, "simulator"),
        ({"hidden": True}, {}, "model"),
    ],
)
def test_drag_and_a_weaker_motor_are_found_and_nothing_else(simulator, target, compared_with):
    robot = Servo(DRAG, MOTOR, **target)
    found = diagnose(Servo(**simulator), robot)
    assert_drag_and_motor(found, target.get("unit", 1))
    speed = found.coordinates["speed"]
    assert speed.compared_with == compared_with and speed.error > 1.5 * speed.no_gap_level
    assert (found.parameters, found.explained) == ({}, None)
    with pytest.raises(InputError, match="not a Gymnasium MuJoCo env"):
        found.calibrated_env()


def test_two_logs_are_enough_and_the_equations_are_python():
    found = diagnose(log(2_000, 0), log(300, 1, drag=DRAG, motor=MOTOR), names=NAMES)
    assert_drag_and_motor(found)
    values = {"speed": 2.0, "act_volts": 1.0}
    exec(found.equations(), values)
    assert values["delta_speed"] == pytest.approx(STEP * (-2 * DRAG + 10 * (MOTOR - 1)), rel=1e-3)


def test_the_intervals_hold_the_true_drag():
    simulated = log(1_000, 99, gusts=0.03)
    found = [diagnose(simulated, log(600, seed, drag=DRAG, gusts=0.03), names=NAMES) for seed in range(10)]
    drags = [term for own in found for term in own.terms["speed"].terms if term.name == "speed"]
    assert sum(term.low < -STEP * DRAG < term.high for term in drags) >= 8
    assert all(term.high - term.low < STEP * DRAG / 2 for term in drags)


@pytest.mark.parametrize(
    ("simulator", "target"),
    [({}, {}), ({"noise": 0.01}, {"noise": 0.01}), ({}, {"noise": 0.01}), ({}, {"gusts": 0.03})],
)
def test_a_perfect_simulator_has_no_gap_and_no_term(simulator, target):
    for found in (
        diagnose(Servo(**simulator), Servo(**target), steps=400),
        diagnose(log(1_000, 0, **simulator), log(400, 1, **target)),
    ):
        assert (found.gap, found.equations(), found.parameters) == (False, "", {})


def test_a_log_from_another_policy_is_no_gap():
    eager = gym.wrappers.TransformAction(
        gym.make("Toy/Servo-v0"), lambda action: action, gym.spaces.Box(1, 2, (1,))
    )
    assert not diagnose(log(1_500, 0), logged(eager, 500, 1)).gap


def test_a_wrong_reward_is_a_gap_of_its_own():
    assert terms(diagnose(Servo(), Servo(bonus=0.5), steps=200)) == {"reward": {"1": pytest.approx(0.5)}}


def test_an_angle_is_set_from_its_sine_and_cosine():
    found = diagnose("Pendulum-v1", gym.make("Pendulum-v1", g=8.0), steps=400)
    # The speed gains 1.5·g·sin θ·dt.
    assert terms(found)["obs_2"] == {"obs_1": pytest.approx(1.5 * -2 * 0.05, rel=0.01)}
    assert found.coordinates["obs_2"].compared_with == "simulator"


def test_a_printed_correction_says_where_its_rest_is():
    def cart(motor, seed):
        env = gym.wrappers.TransformAction(gym.make("InvertedPendulum-v5"), lambda a: motor * a, None)
        return logged(env, 500, seed)

    found = diagnose(cart(1.0, 0), cart(0.5, 1))
    assert (str(found).count("delta_"), found.equations().count("delta_")) == (3, 4)
    assert "and 1 more, in equations()" in str(found)


def test_bad_input_costs_no_real_step():
    robot = Servo()
    for simulator, settings, message in (
        ("Pendulum-v1", {}, "the simulator observes"),
        (robot, {}, "the target itself"),
        ("missing.csv", {}, "cannot read sim_data missing.csv"),
        ("Pendulum-v7", {}, "Pendulum-v"),
        (log(20, 0), {}, "has 20 steps, and 50 are needed"),
        (log(60, 0), {"names": (["a"], ["b"])}, "names: expected 2"),
        (Servo, {"steps": 3}, "steps: expected"),
    ):
        with pytest.raises(InputError, match=message):
            diagnose(simulator, robot, **settings)
    assert not hasattr(robot, "angle")


def test_the_steps_before_a_failure_are_used_and_can_train_an_agent():
    robot = Slider(nan_at=131)
    with pytest.warns(UserWarning, match="failed after 130 steps"):
        found = diagnose(slider_simulator, robot)
    assert found.gap and tiny_sac(target_data=found.target_data).access["target_logged"] == 130
    np.testing.assert_allclose(found.target_data["rewards"], np.array(robot.history)[:130, 2])


def test_a_closed_pipe_loses_no_real_step(scratch_folder, monkeypatch):
    def closed(*args):
        raise BrokenPipeError

    monkeypatch.setattr("mcwm_agents.zoo.cli.diagnose.print", closed, raising=False)
    pair = ["--env", "Toy/Servo-v0", "--sim-env", "Toy/Servo-v0"]
    with suppress(BrokenPipeError):
        main(["diagnose", *pair, "--steps", "200", "--out", "d"])
    assert len(np.load("d/target-1.npz")["actions"]) == 200
