import gymnasium as gym
import numpy as np
import pytest
from runs import SETTINGS, summary, train
from toys import (
    HORIZON,
    Slider,
    every_agent_with_target_steps,
    same,
    stored,
    tiny_plus,
    tiny_sac,
)

from mcwm_agents.errors import InputError
from mcwm_agents.sac.learner import Learner
from mcwm_agents.world_models.imagination import Imagination
from mcwm_agents.world_models.router import Router
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.run.checkpoints import Checkpoints

pytestmark = pytest.mark.slow

EPISODE = (1, "episode")


class Robot(Slider):
    """Counts how often it is opened, and knows whether it is moving."""

    opened = []  # noqa: RUF012

    def __init__(self, declared=False, fails_at=None):
        if any(robot.is_open for robot in self.opened):
            self.opened[-1].refusals += 1
            raise OSError("the port is busy")
        super().__init__()
        self.metadata = {"single_instance": declared}
        self.is_open, self.is_moving, self.refusals, self.fails_at = True, False, 0, fails_at
        self.opened.append(self)

    def reset(self, **kwargs):
        self.is_moving = True
        return super().reset(**kwargs)

    def step(self, action):
        assert self.is_open and self.is_moving
        if len(self.history) + 1 == self.fails_at:
            self.fails_at, self.is_moving = None, False
            raise ConnectionError
        result = super().step(action)
        self.is_moving = not result[3]
        return result

    def close(self):
        self.is_open = False


gym.register("Toy/Robot-v0", Robot, disable_env_checker=True)


@pytest.fixture(autouse=True)
def no_robot_is_open():
    Robot.opened.clear()


@pytest.fixture
def work_while_moving(monkeypatch):
    """For each piece of slow work, whether the robot was in an episode."""
    seen = []

    def spy(owner, name):
        original = getattr(owner, name)

        def noted(*args, **kwargs):
            seen.append(Robot.opened[-1].is_moving)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, noted)

    for owner, name in (Learner, "update"), (Router, "route"), (Router, "refit"), (Imagination, "roll_out"):
        spy(owner, name)
    spy(Checkpoints, "save")
    return seen


def rows_of(model):
    rows = stored(model, model.replay_buffer.size())
    return np.column_stack([rows.obs[:, 0], rows.action[:, 0], rows.reward, rows.next_obs[:, 0]])


def are_steps_of(robot, rows):
    distances = np.abs(rows[:, None] - np.array(robot.history)).max(axis=2)
    return (distances.min(axis=1) < 1e-5).all() and (np.diff(distances.argmin(axis=1)) > 0).all()


@every_agent_with_target_steps
def test_validation_on_the_training_env_waits_for_an_episodes_end_and_spans_no_row(make):
    robot = Robot()
    model = make(robot, eval_env=robot, validation={"checkpoints": 4}).learn(150)
    assert [point["online_step"] for point in model.diagnostics()["validation"]] == [30, 50, 70, 90]
    assert model.access["target_train"] == 150 == len(robot.history) - model.access["target_validation"]
    assert are_steps_of(robot, rows_of(model))


@every_agent_with_target_steps
def test_by_episode_nothing_slow_happens_while_the_robot_moves_and_no_update_is_lost(make, work_while_moving):
    robot = Robot()
    model = make(robot, eval_env=robot, train_freq=EPISODE).learn(120)
    assert work_while_moving and not any(work_while_moving)
    assert are_steps_of(robot, rows_of(model))
    assert model.diagnostics()["updates"] == make().learn(120).diagnostics()["updates"] > 0


def test_by_episode_the_policy_is_fixed_within_an_episode():
    robot, weights = Robot(), []
    model = tiny_sac(robot, train_freq=EPISODE, validation=None)
    model.learn(100, lambda *_: weights.append(model.actor.net.layers[0][0].clone()) or True)
    changes = [step for step in range(1, 100) if not same(weights[step], weights[step - 1])]
    assert changes == [80, 90]


@pytest.mark.parametrize("fails_at", [5, 75, 91, 95, 131])
def test_a_dropped_link_loses_no_step_and_no_update(fails_at):
    robot = Robot(fails_at=fails_at)
    model = tiny_plus(robot, eval_env=robot, train_freq=EPISODE, budget=120)
    with pytest.raises(ConnectionError):
        model.learn(120)
    facts = model.learn(120 - model.num_timesteps, reset_num_timesteps=False).diagnostics()
    assert len(rows_of(model)) == 120 == len(robot.history) - model.access["target_validation"]
    assert are_steps_of(robot, rows_of(model))
    assert (facts["updates"], facts["validation"][-1]["online_step"]) == (61 + 2 * 51, 60)


def test_a_second_instance_is_tried_only_if_the_env_may_have_one():
    def refusals(*args, **settings):
        model = tiny_sac(*args, **settings).learn(80)
        assert model.access["target_validation"] == 2 * HORIZON
        model.close()
        return Robot.opened[-1].refusals

    assert refusals(lambda: Robot(declared=True)) == refusals("Toy/Robot-v0", train_freq=EPISODE) == 0
    with pytest.warns(UserWarning, match="the port is busy.*validation uses the training env"):
        assert refusals(Robot) == 1


def test_the_simulator_cannot_be_the_robot():
    robot = Robot()
    with pytest.raises(InputError, match="sim_env is the training environment itself"):
        tiny_plus(robot, sim_env=robot)


@pytest.mark.parametrize("algo", ["mcwm", "mcwm_plus", "sac"])
def test_a_run_opens_its_robot_once(algo, tmp_path, work_while_moving):
    env = "--env", "Toy/Robot-v0", *["--sim-env", "Toy/SliderSim-v0"] * ("sim_steps" in SETTINGS[algo])
    assert train(algo, tmp_path, env=env, train_freq=EPISODE, checkpoint_seconds=0) == 0
    (robot,) = Robot.opened
    access = summary(tmp_path)["access"]
    assert (robot.refusals, robot.is_open, access["target_train"]) == (0, False, 120)
    assert len(robot.history) == sum(steps for name, steps in access.items() if name != "simulator")
    # SB3 resets at once after an episode, and is given a new episode after its pause.
    assert algo == "sac" or not any(work_while_moving)
    assert main(["evaluate", str(tmp_path)]) == 0 and len(Robot.opened) == 2
    assert main(["export", str(tmp_path), str(tmp_path / "policy.onnx")]) == 0 and len(Robot.opened) == 2
