"""The suite from the command line: training on a shift, `list`, sweeps and marked videos."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import pytest
from runs import summary, train

import mcwm_envs
from mcwm_agents import MCWM
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.zoo.cli import main
from mcwm_envs import odrl
from mcwm_envs.shifts import SHIFTS

HOPPER = "MCWM/Hopper-v5"
KWARGS = {"shift": {"mass": 1.5, "friction": 0.5}, "constraints": {"height": 1.24}, "max_episode_steps": 20}
pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hopper")
    pairs = "shift.mass:1.5", "shift.friction:0.5", "constraints.height:1.24", "max_episode_steps:20"
    assert train("mcwm", folder, env=("--env", HOPPER, "--env-kwargs", *pairs)) == 0
    return folder


def test_a_shifted_body_brings_its_unshifted_twin(run):
    shift = dict(KWARGS["shift"])
    env = gym.make(HOPPER, **KWARGS | {"shift": shift})
    shift["mass"] = 9
    model = MCWM.load(run / "model.zip", env)
    target, simulator = (
        env.unwrapped.model.body_mass.sum() for env in (model._target.validation.env, model._simulator.env)
    )
    assert target == pytest.approx(1.5 * simulator)
    assert summary(run)["test"] == evaluate(
        model.policy.act, gym.make(HOPPER, **KWARGS), range(20_000, 20_003)
    )


def test_list_names_everything(capsys):
    assert main(["list"]) == 0
    firsts = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")}
    assert firsts == {
        *mcwm_envs.SUITE,
        *SHIFTS,
        *ALGORITHMS,
        "height",
        "speed",
        "wall",
        "every",
        *odrl.BODIES,
    }


@pytest.mark.parametrize(
    ("words", "shift"),
    [
        (["mass", "1.5", "3"], {"mass": 3}),
        (["mass.foot", "1.5", "3"], {"mass": {"torso": 1.5, "thigh": 1.5, "leg": 1.5, "foot": 3}}),
        (["broken", "[]", "[leg, foot]"], {"broken": ["leg", "foot"]}),
    ],
)
def test_a_sweep_changes_one_shift_and_keeps_the_rest(run, words, shift, capsys):
    assert main(["evaluate", str(run), "--json", "--plot", "plots/p.png", "--sweep", *words]) == 0
    own, other = json.loads(capsys.readouterr().out)["levels"]
    assert own["episodes"] == summary(run)["test"]["episodes"]
    env = gym.make(HOPPER, **KWARGS | {"shift": KWARGS["shift"] | shift})
    expected = evaluate(MCWM.load(run / "model.zip").policy.act, env, range(20_000, 20_003))
    assert other["episodes"] == expected["episodes"] != own["episodes"]
    assert imageio.imread("plots/p.png").std() > 10


def test_a_sweep_has_usual_levels_and_a_usual_file(run, capsys):
    assert main(["evaluate", str(run), "--sweep", "gravity", "--episodes", "1"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[:5]] == [
        "0.1",
        "0.5",
        "1",
        "2",
        "5",
    ]
    assert Path("sweep-gravity.png").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sweep gravty", "did you mean 'gravity'"),
        ("--sweep mass 1 0", "above 0"),
        ("--sweep damping.knee 1", "thigh, leg, foot"),
        ("--sweep mass --plot p.txt", ".png"),
        ("--plot p.png", "add --sweep"),
    ],
)
def test_a_bad_sweep_is_refused(run, words, message, capsys):
    assert main(["evaluate", str(run), *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(Path().iterdir())


@pytest.mark.slow
def test_a_video_without_a_screen_has_a_red_border_on_exactly_the_violating_steps(run, pytestconfig):
    command = [sys.executable, pytestconfig.rootpath / "evaluate.py", run, "--video", "films/hop.mp4"]
    headless = {
        name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")
    }
    subprocess.run(command, env=headless, check=True)
    frames, flags = imageio.mimread("films/hop.mp4"), []
    act, env = MCWM.load(run / "model.zip").policy.act, gym.make(HOPPER, **KWARGS)
    evaluate(act, env, [20_000], after_step=lambda flag, info: flags.append(flag))
    assert set(flags) == {True, False} and frames[0].std() > 10
    assert [red > 180 and green < 70 for red, green, _ in (frame[240, 4] for frame in frames)] == flags
