"""Runs and studies with `--device` and `--cuda-graphs`."""

from pathlib import Path

import pytest
from runs import SETTINGS, WALKER, at_call, command, crashed, results, summary, train

from mcwm_agents import EnsembleSAC
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.run.config import read_run_config
from mcwm_agents.zoo.study.process import Processes
from mcwm_agents.zoo.study.streams import CudaStreams
from mcwm_agents.zoo.yaml_io import dump_yaml, load_yaml

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("scratch_folder")]


@pytest.fixture(autouse=True)
def reports_without_pictures(monkeypatch):
    monkeypatch.setattr("mcwm_agents.zoo.report.figures.pictures", lambda *args: ())


def study(out, device, *flags, algos=("mcwm", "darc"), seeds=(0, 1), task=WALKER):
    methods = {algo: {"hyperparams": SETTINGS[algo]} for algo in algos}
    fields = {
        "tasks": [task],
        "seeds": list(seeds),
        "n_timesteps": 120,
        "hyperparams": {"test": {"episodes": 2}},
    }
    Path("mine.yml").write_text(dump_yaml({"methods": methods} | fields))
    return main(["study", "mine.yml", "--out", out, "--device", device, *flags])


def records(out):
    return {path.parent.relative_to(out): results(path.parent) for path in Path(out).rglob("summary.json")}


@pytest.mark.parametrize("algo", ["mcwm", "mcwm_plus"])
def test_a_killed_run_resumes_exactly(algo, graph_device, capsys):
    flags = "--device", graph_device, "--cuda-graphs"
    assert train(algo, "whole", *flags) == 0
    crashed(EnsembleSAC, "_store_transition", 93, algo, "cut", *flags, just_saved=True)
    assert main(["train", "--resume", "--run-dir", "cut"]) == 0
    assert "Resuming from step 92, exactly" in capsys.readouterr().out
    assert results("cut") == results("whole")
    assert summary("cut")["provenance"]["kernels"] == "cuda graphs"


def test_a_run_goes_on_elsewhere_and_its_record_says_so(graph_device, capsys):
    flags = "--device", graph_device, "--cuda-graphs"
    crashed(EnsembleSAC, "_store_transition", 93, "mcwm", "cut", *flags, just_saved=True)
    assert main(["train", "--resume", "--run-dir", "cut", "--device", "cpu"]) == 0
    provenance, config = summary("cut")["provenance"], read_run_config(Path("cut/config.yml"))
    assert provenance["kernels"].startswith("cuda graphs then ") and provenance["inexact_resumes"] == [92]
    assert (config.device, config.cuda_graphs) == ("cpu", False)
    assert main(["report", "cut"]) == 0


def test_a_cells_numbers_do_not_depend_on_its_neighbours(graph_device, capsys):
    assert study("alone", graph_device, "--cuda-graphs", "--workers", "1") == 0
    assert study("together", graph_device, "--cuda-graphs", "--workers", "4") == 0
    assert len(records("alone")) == 4 and records("together") == records("alone")
    # Each cell's lines go to its own log.
    assert "validation" not in capsys.readouterr().out
    assert [log.read_text().count("Test of ") for log in Path("together/logs").iterdir()] == [1] * 4


def test_seeds_from_other_devices_join_one_study(graph_device):
    algos = ("target_sac",)
    assert study("out", graph_device, "--cuda-graphs", algos=algos, seeds=[0]) == 0
    assert study("out", "cpu", algos=algos) == 0
    graphed = {r["seed"]: r["provenance"]["kernels"] == "cuda graphs" for r in records("out").values()}
    assert graphed == {0: True, 1: False}
    assert main(["report", "out"]) == 0
    assert "The runs differ in kernels: cuda graphs, " in Path("out/report/report.md").read_text()


def test_code_that_is_not_ours_gets_a_process_of_its_own(graph_device, monkeypatch, capsys):
    configs = []
    monkeypatch.setattr(
        Processes, "run", lambda self, config, *args: configs.append(load_yaml(config, "")) or 1
    )
    for algo, task in (("sac", WALKER), ("target_sac", "Hopper-v5")):
        study("out", graph_device, "--cuda-graphs", algos=[algo], seeds=[0], task=task)
    assert [(config["algo"], config["cuda_graphs"]) for config in configs] == [
        ("sac", False),
        ("target_sac", True),
    ]
    assert train("sac", "run", "--device", graph_device, "--cuda-graphs") == 2
    assert "sac is not one of our agents" in capsys.readouterr().err


def test_a_cell_that_fails_or_is_stopped_loses_nothing(graph_device, monkeypatch, capsys):
    arguments = graph_device, "--cuda-graphs", "--workers", "1"
    cell = {"algos": ("mcwm",), "seeds": [0]}
    assert study("whole", *arguments, **cell) == 0
    with monkeypatch.context() as patch:
        at_call(patch, EnsembleSAC, "_store_transition", 30, lambda: 1 / 0)
        assert study("cut", *arguments, **cell) == 1
    assert "FAILED: ZeroDivisionError" in capsys.readouterr().out
    with monkeypatch.context() as patch:
        executors, run = [], CudaStreams.run
        patch.setattr(CudaStreams, "run", lambda self, *args: executors.append(self) or run(self, *args))
        at_call(patch, EnsembleSAC, "_store_transition", 95, lambda: executors[0].stop())
        assert study("cut", *arguments, **cell) == 1
    assert study("cut", *arguments, **cell) == 0
    assert "Resuming from step 95, exactly" in next(Path("cut/logs").iterdir()).read_text()
    assert records("cut") == records("whole")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "mps"], "only 'cpu' and 'cuda' are supported"),
        (["--device", "cuda:99"], "cannot use device 'cuda:99'"),
        (["--device", "cpu", "--cuda-graphs"], "--cuda-graphs needs --device cuda"),
    ],
)
def test_a_device_that_cannot_work_is_refused_at_the_start(flags, message, capsys):
    assert main(command("mcwm", "run", *flags)) == study("out", *flags[1:]) == 2
    assert capsys.readouterr().err.count(message) == 2
    assert [path.name for path in Path().iterdir()] == ["mine.yml"]
