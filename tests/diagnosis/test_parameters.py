import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.utils import EzPickle
from toys import logged

from mcwm_agents import diagnose
from mcwm_agents.diagnosis.identify import identify
from mcwm_agents.diagnosis.physics import PhysicsReplay
from mcwm_agents.diagnosis.replay import EnvReplay
from mcwm_agents.diagnosis.steps import Steps
from mcwm_agents.errors import InputError
from mcwm_agents.zoo.cli import main

pytestmark = pytest.mark.usefixtures("scratch_folder")
HOPPER = "MCWM/Hopper-v5"


@pytest.fixture(autouse=True)
def fewer_simulator_steps(monkeypatch):
    monkeypatch.setattr("mcwm_agents.diagnosis.diagnose.SIMULATOR_STEPS", 600)


def assert_same_steps(env, other):
    np.testing.assert_allclose(*(logged(own, 15)["next_observations"] for own in (env, other)), atol=5e-3)


def test_the_command_finds_a_pair_of_shifts_and_writes_the_model(capsys):
    flags = "--env-kwargs", "shift.mass.torso:1.5", "shift.friction:0.5", "--steps", "300"
    assert main(["diagnose", "--env", HOPPER, *flags, "--json", "--out", "out"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["parameters"] == pytest.approx({"mass.torso": 1.5, "friction": 0.5}, rel=0.01)
    assert found["gap"] and found["explained"] > 0.99 and found["access"]["target"] == 300
    assert found == json.loads(Path("out/diagnosis.json").read_text())
    assert Path("out/index.html").read_text("utf-8").count("<img") == 2
    written = gym.make("Hopper-v5", xml_file=str(Path("out/calibrated.xml").absolute()))
    assert_same_steps(written, gym.make(HOPPER, shift={"mass": {"torso": 1.5}, "friction": 0.5}))

    assert main(["diagnose", "--env", HOPPER, "--steps", "100", "--out", "out"]) == 0
    assert "No gap shows" in capsys.readouterr().out and not Path("out/calibrated.xml").exists()
    assert [len(np.load(f"out/target-{n}.npz")["rewards"]) for n in (1, 2)] == [300, 100]


def test_a_delay_is_found_from_a_log_and_the_calibrated_env_survives_a_copy():
    simulator, target = gym.make(HOPPER), gym.make(HOPPER, shift={"action_delay": 2, "gravity": 0.8})
    found = diagnose(simulator, logged(target, 200))
    assert found.parameters == {"action_delay": 2, "gravity": pytest.approx(0.8, rel=0.01)}
    assert_same_steps(pickle.loads(pickle.dumps(found.calibrated_env())), target)
    assert_same_steps(simulator, gym.make(HOPPER))


def test_sensor_noise_is_no_gap_and_hides_none():
    def found(**shift):
        env = gym.make("MCWM/HalfCheetah-v5", shift={"observation_noise": 0.01, **shift})
        return diagnose("MCWM/HalfCheetah-v5", env, steps=600)

    noisy = found()
    assert not noisy.gap and all(0.5 < own.error / own.no_gap_level < 2 for own in noisy.coordinates.values())
    assert found(gravity=0.7).parameters == pytest.approx({"gravity": 0.7}, rel=0.05)


def test_a_shift_outside_the_family_gets_no_parameters():
    found = diagnose(HOPPER, gym.make(HOPPER, shift={"limb_size": {"foot": 0.6}}), steps=200)
    assert found.gap and found.parameters == {} and "do not explain the gap" in str(found)
    with pytest.raises(InputError, match="do not explain the gap"):
        found.calibrated_env()


ARM = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <body name="upper">
      <joint name="shoulder" axis="0 1 0" damping="0.3"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03" contype="0" conaffinity="0"/>
      <body name="hand" pos="0.3 0 0">
        <joint name="wrist" axis="0 1 0" damping="0.1"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.03" mass="{mass}" contype="0" conaffinity="0"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="shoulder" gear="2"/><position joint="wrist" kp="{gain}"/></actuator>
</mujoco>
"""


class Arm(MujocoEnv, EzPickle):
    """Observes its speeds and then its angles, in degrees, and takes actions from 0 to 100."""

    def __init__(self, file):
        EzPickle.__init__(self, file)
        super().__init__(str(Path(file).absolute()), 2, gym.spaces.Box(-np.inf, np.inf, (4,), np.float64))
        self.action_space = gym.spaces.Box(0, 100, (2,))

    def read(self):
        return np.degrees(np.append(self.data.qvel, self.data.qpos))

    def reset_model(self):
        self.set_state(self.np_random.uniform(-1, 1, 2), np.zeros(2))
        return self.read()

    def step(self, action):
        self.do_simulation(action / 50 - 1, self.frame_skip)
        return self.read(), 0.0, False, False, {}


def test_a_users_own_xml_in_its_own_units():
    Path("sim.xml").write_text(ARM.format(mass=0.5, gain=1))
    Path("real.xml").write_text(ARM.format(mass=0.7, gain=0.6))
    found = diagnose(Arm("sim.xml"), Arm("real.xml"), steps=200)
    assert found.parameters == pytest.approx({"mass.hand": 1.4, "actuator_strength.wrist": 0.6}, rel=0.01)
    Path("fitted.xml").write_text(found.calibrated_xml())
    assert_same_steps(Arm("fitted.xml"), Arm("real.xml"))


CRANE = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <body name="trolley">
      <joint name="rail" type="slide" axis="1 0 0" damping="2"/>
      <geom type="box" size="0.1 0.05 0.05" mass="2" contype="0"/>
      <body name="load">
        <joint name="swing" axis="0 1 0" damping="0.05"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.6" size="0.03" mass="{mass}" contype="0"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="rail" gear="{gear}"/></actuator>
</mujoco>
"""


class Crane(Arm):
    def __init__(self, file):
        super().__init__(file)
        self.action_space = gym.spaces.Box(0, 100, (1,))


@pytest.mark.parametrize("seed", range(3))
def test_a_model_whose_scale_is_free_gets_the_fewest_factors(seed):
    """Its steps stay the same if the masses, the motor and the damping are all scaled alike."""
    Path("sim.xml").write_text(CRANE.format(mass=1, gear=20))
    Path("real.xml").write_text(CRANE.format(mass=1.8, gear=13))
    found = diagnose(Crane("sim.xml"), Crane("real.xml"), steps=200, seed=seed)
    assert found.parameters == pytest.approx({"mass.load": 1.8, "actuator_strength.rail": 0.65}, rel=0.01)


@pytest.mark.slow
def test_a_fit_that_stalls_still_finds_every_dead_motor():
    """A trained policy took these steps. With this draw of rows, small moves alone miss one motor."""
    steps = Steps.of(**np.load(Path(__file__).with_name("ant_policy_steps.npz")))
    replay = PhysicsReplay(EnvReplay(gym.make("MCWM/AntBroken-v5", domain="simulator"), 300, 0))
    found = identify(replay, steps, np.random.default_rng(2543811288))
    dead = {f"actuator_strength.{joint}": 0 for joint in ("hip_2", "ankle_2", "hip_3", "ankle_3")}
    assert found.accepted and found.best == pytest.approx(dead, abs=0.01)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name the target"),
        ("--env Pendulum-v1", "needs a simulator"),
        ("--target-data a.csv", "needs a simulator"),
        (f"--env {HOPPER} --target-data a.csv --steps 9", "does not go with"),
        (f"--env {HOPPER} --out .", "is not from an earlier diagnosis"),
    ],
)
def test_the_command_refuses_bad_input(words, message, capsys):
    Path("index.html").write_text("mine")
    assert main(["diagnose", *words.split()]) == 2 and message in capsys.readouterr().err
