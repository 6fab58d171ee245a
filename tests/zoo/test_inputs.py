"""A study and a run know which files and which results versions they were made from."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs import mujoco as bodies
from pydantic import create_model
from runs import SETTINGS, WALKER, command, crashed, summary, train
from test_study import Here, study_file
from toys import Slider, logged

from mcwm_agents import EnsembleSAC
from mcwm_agents.agents.ensemble_sac import EnsembleSACConfig
from mcwm_agents.sac.config import LearnerConfig
from mcwm_agents.zoo import inputs
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.study.file import read_study
from mcwm_agents.zoo.study.plan import plan
from mcwm_envs.walker import WalkerFriction

ROOT = Path(__file__).parents[2]
PLANT = """
import json, gymnasium, toys
from my_constants import DRIFT

BONUS = json.load(open("at_import.json"))

class Plant(toys.Slider):
    def __init__(self):
        super().__init__(DRIFT + BONUS + json.load(open("at_start.json")))
        with open("visits.log", "a") as log:
            log.write("opened")
        self.visits = open("visits.log").read()

gymnasium.register("Plant-v0", Plant, disable_env_checker=True)
"""
METHOD = """
from stable_baselines3 import SAC
from mcwm_agents import EnsembleSAC

class Stock(SAC):
    def __init__(self, policy, env, sim_env, learning_starts=10, **settings):
        super().__init__(policy, env, learning_starts=learning_starts, **settings)
        self.sim_env = sim_env
        assert sim_env.unwrapped.domain == "simulator"
        sim_env.reset()

    def train(self, *args, **kwargs):
        self.sim_env.step(self.sim_env.action_space.sample())
        super().train(*args, **kwargs)

class Ours(EnsembleSAC):
    def __init__(self, *args, sim_env=None, **settings):
        super().__init__(*args, **settings)
        self.sim_env = sim_env
        assert sim_env.unwrapped.domain == "simulator"
"""
HOPPER = {"env": "Hopper-v5", "env_kwargs": {"xml_file": "./robot.xml"}}


@pytest.fixture(autouse=True)
def project(scratch_folder, monkeypatch):
    """A user's folder, whose cells run in this process."""
    folder = scratch_folder / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("mcwm_agents.zoo.study.process.Processes", Here)
    for name, text in {"my_plant.py": PLANT, "my_method.py": METHOD, "my_constants.py": "DRIFT = 1"}.items():
        Path(name).write_text(text)
    for name in ("at_import.json", "at_start.json"):
        Path(name).write_text("0")
    Path("robot.xml").write_text('<mujoco><include file="body.xml"/></mujoco>')
    shutil.copy(Path(bodies.__file__).parent / "assets/hopper.xml", "body.xml")
    np.savez("log.npz", **logged(Slider(), 70))
    yield folder
    new_process()


def new_process():
    for name in ("my_plant", "my_constants", "my_method"):
        sys.modules.pop(name, None)
        inputs._read_at_import.pop(name, None)
    gym.registry.pop("Plant-v0", None)


def states(file, capsys):
    new_process()
    capsys.readouterr()
    assert main(["study", file, "--dry-run"]) == 0
    return [line.split()[0] for line in capsys.readouterr().out.splitlines()[:-1]]


def edit(name):
    if name == "log.npz":
        np.savez(name, **logged(Slider(), 70, seed=1))
    else:
        Path(name).write_text(Path(name).read_text() + "\n")


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ({"env": "my_plant:Plant-v0"}, ["my_plant.py", "my_constants.py", "at_import.json", "at_start.json"]),
        ({"env": "my_plant:MCWM/Hopper-v5"}, ["my_plant.py"]),
        (HOPPER, ["robot.xml", "body.xml"]),
        ({"env": "Toy/Slider-v0", "target_data": "log.npz"}, ["log.npz"]),
    ],
)
def test_a_cell_is_stale_once_a_file_that_it_read_has_changed(task, names, capsys):
    file = study_file(methods=("target_sac",), tasks={"mine": task}, seeds=[0])
    assert main(["study", file]) == 0
    edit("my_method.py")
    assert states(file, capsys) == ["finished"]
    for name in names:
        content = Path(name).read_bytes()
        edit(name)
        assert states(file, capsys) == ["stale"], name
        Path(name).write_bytes(content)


def test_stale_cells_are_refused_by_the_report_and_run_again_by_the_study(capsys, monkeypatch):
    monkeypatch.setattr("mcwm_agents.zoo.report.figures.pictures", lambda *args: ())
    file = study_file(methods=("target_sac",), tasks=["my_plant:Plant-v0"])
    assert main(["study", file, "--seeds", "0"]) == 0
    (old,) = (path.read_text() for path in Path("runs").rglob("summary.json"))
    Path("my_constants.py").write_text("DRIFT = -9")
    new_process()
    assert main(["study", file, "--seeds", "1"]) == 0
    assert main(["report", "runs/study"]) == 2
    assert "env's input file drift" in capsys.readouterr().err

    assert main(["study", file]) == 0
    assert main(["report", "runs/study"]) == 0
    assert [path.read_text() for path in Path("runs/study/superseded").rglob("summary.json")] == [old]
    # A drift of -9 pins the slider at 2, which pays -3 a step.
    assert "| 2 | −30.0 ± 0.0 |" in Path("runs/study/report/report.md").read_text()


def cells(**fields):
    return [
        group.folder for group in plan(read_study(study_file(methods=("target_sac", "sac"), **fields))).groups
    ]


def test_a_cell_goes_by_the_results_versions_and_not_by_a_new_settings_default(monkeypatch):
    ours, stock = cells()
    learner = create_model("Learner", __base__=LearnerConfig, clip=(float, 1.0))
    later = create_model("Later", __base__=EnsembleSACConfig, extra=(int, 0), learner=(learner, learner()))
    monkeypatch.setattr(EnsembleSAC, "config_class", later)
    assert cells() == [ours, stock]
    changed = {"target_sac": {"hyperparams": SETTINGS["target_sac"] | {"learner": {"clip": 2}}}}
    assert plan(read_study(study_file(methods=changed))).groups[0].folder != ours

    monkeypatch.setattr(EnsembleSAC, "results_version", EnsembleSAC.results_version + 1)
    raised, same = cells()
    assert raised != ours and same == stock
    monkeypatch.setattr(WalkerFriction, "results_version", 2)
    assert not {raised, ours, stock} & set(cells())


def test_a_new_run_joins_the_stored_records_of_its_version(monkeypatch, capsys):
    monkeypatch.setattr("mcwm_agents.zoo.report.figures.pictures", lambda *args: ())
    monkeypatch.setattr(EnsembleSAC, "results_version", 1)
    shutil.copytree(ROOT / "tests/samples/v1-study", "out")
    assert main(["study", "out/study.yml", "--out", "out"]) == 0
    assert "1 to run of 2" in capsys.readouterr().out
    # The sample's code is older than the first release's, whose fingerprint stands for version 1.
    assert main(["report", "out"]) == 2
    monkeypatch.setattr("mcwm_agents.zoo.report.collect.FIRST_CODE", "9e5c77ca301dfb73")
    assert main(["report", "out"]) == 0
    assert "2 of 2 runs are finished" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "like"), [("Stock", "sac"), ("Ours", "target_sac")])
def test_a_users_algorithm_that_takes_a_simulator_gets_one_in_every_command(name, like):
    methods = {"mine": {"algo": f"my_method:{name}", "hyperparams": SETTINGS[like]}}
    assert plan(read_study(study_file(methods=methods))).groups[0].files.keys() == {"algorithm"}
    words = [
        f"my_method:{name}" if word == like else word for word in command(like, "r", checkpoint_seconds=0)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runs.command", lambda *args, **kwargs: words)
        crashed(WalkerFriction, "step", 150 if like == "sac" else 100)
    assert main(["train", "--resume", "--run-dir", "r"]) == 0
    assert main(["evaluate", "r"]) == 0
    assert like != "sac" or summary("r")["access"]["simulator"] == summary("r")["updates"] == 51


def mcwm(*words, cwd):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    done = subprocess.run(
        [sys.executable, "-m", "mcwm_agents.zoo", *words],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_run_with_its_own_modules_resumes_after_its_project_has_moved(project, monkeypatch):
    crashed(EnsembleSAC, "_store_transition", 90, "target_sac", "runs/r", env=("--env", "my_plant:Plant-v0"))
    monkeypatch.chdir(project.parent)
    project.rename("moved")
    Path("my_plant.py").write_text("raise SystemExit('another module of the same name')")
    assert "Resuming" in mcwm("train", "--resume", "--run-dir", "moved/runs/r", cwd=".")
    assert " then " not in json.dumps(summary("moved/runs/r")["provenance"]["files"])


def test_a_run_with_a_relative_path_is_evaluated_and_repeated_from_any_folder(project, monkeypatch, capsys):
    assert train("target_sac", "r", env=("--env", "Hopper-v5", "--env-kwargs", "xml_file:./robot.xml")) == 0
    monkeypatch.chdir(project.parent)
    shutil.move(project / "r", "archived")
    capsys.readouterr()
    assert main(["evaluate", "archived", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == summary("archived")["test"]
    assert main(["train", "--conf-file", "archived/config.yml"]) == 0
    assert summary("runs/target_sac/Hopper-v5/seed-0")["test"] == summary("archived")["test"]
    assert Path.cwd() == project.parent


def test_rl_zoos_time_limit_leaves_a_resume_exact(monkeypatch, capsys):
    assert train("darc", "whole", env=("--env", WALKER)) == 0
    crashed(EnsembleSAC, "_store_transition", 95, "darc", "cut", just_saved=True)
    # RL Zoo replaces the class for good when it is imported, so a namesake stands in for it here.
    patched = type("PatchedTimeLimit", (gym.wrappers.TimeLimit,), {"__module__": "rl_zoo3.gym_patches"})
    monkeypatch.setattr(gym.wrappers, "TimeLimit", patched)
    assert main(["train", "--resume", "--run-dir", "cut"]) == 0
    assert "from step 94, exactly" in capsys.readouterr().out
    assert summary("cut")["test"] == summary("whole")["test"]
