"""Files as each released format wrote them. A sample is never regenerated: a new format adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from runs import WALKER, summary
from servos import DRAG, MOTOR, Servo
from toys import same, saved, whole_state

from mcwm_agents import diagnose
from mcwm_agents.saving import archive, replay_file
from mcwm_agents.schema import leaves
from mcwm_agents.zoo import search
from mcwm_agents.zoo.algorithms import algorithm_class
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.evaluation.saved_policy import SavedPolicy
from mcwm_agents.zoo.run import checkpoints, origin, records
from mcwm_agents.zoo.run import config as run_config
from mcwm_agents.zoo.run.config import read_run_config
from mcwm_agents.zoo.study import file, manifest

SAMPLES = Path(__file__).parents[1] / "samples"
RUNS = sorted(path.parent for path in SAMPLES.glob("v*/*/summary.json"))
MORE_AGENTS = ("finetune_sac", "h2o", "par", "pooled_sac", "randomized_sac", "vgdf")
# The last has the version number 2 on the layout of format 1, and opens through its migration.
MODEL_FOLDERS = ["v1", "v2", "v2-sb3-layout"]
pytestmark = pytest.mark.usefixtures("scratch_folder")


def test_the_current_formats_have_samples():
    assert {module.FORMAT_VERSION for module in (checkpoints, records, file, origin, search)} == {1}
    assert {module.FORMAT_VERSION for module in (archive, replay_file, run_config, manifest)} == {2}
    assert [f"{run.parent.name}/{run.name}" for run in RUNS] == [
        *(f"v1/{algo}" for algo in ("darc", "mbpo", "mcwm", "mcwm_plus", "sac", "target_sac")),
        *(f"v2/{algo}" for algo in ("darc", "mbpo", "mcwm", "mcwm_plus", "sac", "target_sac")),
        *(f"v2-more-agents/{algo}" for algo in sorted({*MORE_AGENTS, "mcwm_sysid"})),
        *(f"v2-sb3-layout/{algo}" for algo in ("darc", "mcwm", "mcwm_plus")),
    ]


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_opens_whole(run):
    config, record = read_run_config(run / "config.yml"), records.read_summary(run / "summary.json")
    assert record["checksum"] == records.checksum(record)
    expected = json.loads((run.parent / "actions.json").read_text())
    np.testing.assert_allclose(
        SavedPolicy.open(run)(np.array(expected["obs"])), expected[run.name], atol=1e-5
    )
    if run.name != "sac":
        model = algorithm_class(config.algo).load(run / "model.zip", WALKER)
        assert model.scaling == (run.parent.name != "v1" and run.name not in ("par", "vgdf", "h2o"))
        assert model.diagnostics()["validation"] == record["validation"]
        assert model.diagnostics()["route"] == record["route"]
        assert model.learn(25).replay_buffer.size() == 145
    if run.name == "mcwm":
        assert (
            algorithm_class("mcwm").load(run / "model.zip").equations() == (run / "equations.txt").read_text()
        )


def test_a_stored_config_runs_again():
    assert main(["train", "--conf-file", str(SAMPLES / "v1/mcwm/config.yml"), "--run-dir", "r"]) == 0
    for steps in ("target_train", "simulator"):
        assert summary("r")["access"][steps] == summary(SAMPLES / "v1/mcwm")["access"][steps]


def test_format_1_stays_unscaled_where_scaling_is_now_the_default():
    run = SAMPLES / "v1/mcwm_plus"
    assert main(["train", "--conf-file", str(run / "config.yml"), "--run-dir", "r"]) == 0
    assert algorithm_class("mcwm_plus").load("r/model.zip").scaling is False
    assert (
        algorithm_class("target_sac").load(SAMPLES / "v1/target_sac/model.zip", "MCWM/Walker2d-v5").scaling
        is False
    )


def test_a_stored_origin_leads_to_the_runs_files():
    assert origin.find(SAMPLES / "v1-origin/run") == SAMPLES / "v1-origin"


@pytest.mark.parametrize("version", MODEL_FOLDERS)
def test_a_stored_pretraining_is_taken_over(version):
    run = SAMPLES / version / "mcwm_plus"
    flags = ["--conf-file", str(run / "config.yml"), "--pretrained", str(run / "pretrained.zip")]
    assert main(["train", *flags, "--run-dir", "r"]) == 0
    assert summary("r")["updates"] == summary(run)["updates"]
    assert summary("r")["simulator"]["return_mean"] == summary(run)["simulator"]["return_mean"]


@pytest.mark.parametrize("version", MODEL_FOLDERS)
def test_a_stored_checkpoint_resumes(version, capsys):
    shutil.copytree(SAMPLES / version / "unfinished", "r")
    assert main(["train", "--resume", "--run-dir", "r"]) == 0
    assert "Resuming from step 99" in capsys.readouterr().out
    assert summary("r")["validation"][0] == summary(SAMPLES / version / "mcwm")["validation"][0]
    assert summary("r")["access"]["target_train"] == 120
    assert summary("r")["train_violations"] is None


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_study_reports_and_its_file_still_plans(version, capsys, monkeypatch):
    study = SAMPLES / f"{version}-study"
    assert main(["report", str(study), "--out", "report"]) == 0
    assert "1 of 2 runs are finished" in capsys.readouterr().out
    monkeypatch.setattr(algorithm_class("target_sac"), "results_version", 1)
    assert main(["study", str(study / "study.yml"), "--dry-run", "--out", str(study)]) == 0
    assert "2 cells, 1 finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    "run", [run for run in RUNS if run.name != "sac"], ids=lambda run: f"{run.parent.name}/{run.name}"
)
def test_a_stored_model_is_the_same_once_it_is_saved_again(run):
    cls = algorithm_class(run.name)
    model = cls.load(run / "model.zip")
    again = cls.load(saved(model))
    assert same(whole_state(again), whole_state(model)) and again.config == model.config
    assert (again.num_timesteps, list(again.ep_info_buffer)) == (120, list(model.ep_info_buffer))


def test_a_stored_search_goes_on():
    shutil.copytree(SAMPLES / "v1-search", "s")
    before = json.loads(Path("s/search.json").read_text())["trials"]
    words = ["train", "-conf", "s/base.yml", "-optimize", "--n-trials", "3", "--run-dir", "s", "--resume"]
    assert main([*words, "--search-space", "gamma:[0.9, 0.99]"]) == 0
    after = json.loads(Path("s/search.json").read_text())["trials"]
    assert (len(before), len(after), after[:2]) == (2, 3, before)


def test_a_stored_diagnosis_has_the_keys_that_are_written_today():
    stored = json.loads((SAMPLES / "v1-diagnosis/diagnosis.json").read_text())
    today = diagnose(Servo(), Servo(drag=DRAG, motor=MOTOR), steps=300, seed=0).to_dict()
    assert stored["format_version"] == today["format_version"]
    assert dict(leaves(stored)).keys() == dict(leaves(today)).keys()
