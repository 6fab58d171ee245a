"""Nothing is lost: a run that is stopped at any moment goes on as if it never was."""

import csv
import errno
import os
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from runs import TOY, WALKER, Crash, at_call, command, crash, crashed, results, summary, train
from stable_baselines3 import SAC
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import same, whole_state

from mcwm_agents import MCWM
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.interaction.episodes import EnvRunner
from mcwm_agents.world_models.ensemble import Ensemble
from mcwm_agents.zoo.algorithms import algorithm_class
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.run import folders, provenance
from mcwm_agents.zoo.run import train as run
from mcwm_agents.zoo.run.sb3_trainer import ProtocolCallback

pytestmark = pytest.mark.usefixtures("scratch_folder")
CHEETAH, ANT = "MCWM/HalfCheetahGravity-v5", "MCWM/AntBroken-v5"


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """Puts a run that never stopped in the folder "whole". Each is trained once."""

    @cache
    def trained(algo, *flags, **kwargs):
        folder = tmp_path_factory.mktemp("whole")
        assert train(algo, folder, *flags, **kwargs) == 0
        return folder

    return lambda *args, **kwargs: shutil.copytree(trained(*args, **kwargs), "whole")


def resume(folder="cut"):
    return main(["train", "--resume", "--run-dir", folder])


def curves(folder):
    rows = csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines())
    return [
        {name: value for name, value in row.items() if name not in ("time/fps", "time/time_elapsed")}
        for row in rows
    ]


def assert_same_run(algo, folder="cut"):
    assert results(folder) == results("whole")
    assert curves(folder) == curves("whole")
    assert same(*(whole_state(algorithm_class(algo).load(f"{f}/model.zip")) for f in (folder, "whole")))
    ours, theirs = ({p.name for p in Path(f).iterdir() if "events" not in p.name} for f in (folder, "whole"))
    assert ours == theirs


@pytest.mark.parametrize(
    ("algo", "env", "step"),
    [
        pytest.param("mcwm", ANT, 93, marks=pytest.mark.slow),
        ("mcwm", WALKER, 33),
        ("mcwm_plus", ANT, 93),
        pytest.param("mcwm_plus", WALKER, 33, marks=pytest.mark.slow),
        ("mbpo", CHEETAH, 88),
        ("darc", ANT, 77),
        ("target_sac", CHEETAH, 91),
        ("sim_sac", WALKER, 50),
        ("finetune_sac", WALKER, 77),
        ("pooled_sac", WALKER, 77),
        ("randomized_sac", WALKER, 88),
        ("par", WALKER, 77),
        ("vgdf", WALKER, 93),
    ],
)
def test_a_resumed_run_is_the_run_that_never_stopped(algo, env, step, capsys):
    task = ("--env", env, "--env-kwargs", "max_episode_steps:25")
    assert train(algo, "whole", env=task) == 0
    crashed(EnsembleSAC, "_store_transition", step, algo, "cut", env=task, just_saved=True)
    assert resume() == 0
    assert f"Resuming from step {step - 1}, exactly" in capsys.readouterr().out
    assert_same_run(algo)


@pytest.mark.parametrize(
    ("owner", "name", "number", "step"),
    [
        (run, "write_atomically", 1, None),
        (run, "Events", 1, 0),
        (Ensemble, "fit", 2, 59),
        (Ensemble, "refit", 2, 99),
        (EnsembleSAC, "_store_transition", 97, 79),
        (run, "evaluate", 1, 120),
    ],
)
def test_the_same_command_resumes_from_any_phase(owner, name, number, step, uninterrupted, capsys):
    uninterrupted("mcwm", "--route", "direct")
    crashed(owner, name, number, "mcwm", "cut", "--route", "direct")
    assert train("mcwm", "cut", "--route", "direct", "--resume") == 0
    assert ("nothing to resume" if step is None else f"from step {step}, exactly") in capsys.readouterr().out
    assert_same_run("mcwm")
    shown = EventAccumulator("cut").Reload().Scalars("validation/return_mean")
    assert [event.step for event in shown] == [90, 120]


@pytest.mark.parametrize(
    ("owner", "name", "number"), [(EnvRunner, "step", 30), (EnvRunner, "step", 88), (EnsembleSAC, "learn", 1)]
)
def test_a_run_resumes_within_the_simulator_phase(owner, name, number, uninterrupted, monkeypatch, capsys):
    task = ("--env", CHEETAH, "--env-kwargs", "max_episode_steps:25")
    uninterrupted("mcwm_plus", env=task)
    crashed(owner, name, number, "mcwm_plus", "cut", env=task, just_saved=True)
    steps = at_call(monkeypatch, EnvRunner, "step", 0, crash)
    assert resume() == 0
    assert len(steps) == (75 if number == 30 else 25)
    assert f"Resuming from simulator step {100 - len(steps)}, exactly" in capsys.readouterr().out
    assert_same_run("mcwm_plus")
    shown = EventAccumulator("cut").Reload().Scalars("simulator/return_mean")
    assert [event.step for event in shown] == [-60, -40, -20, 0]


KILL_IN_THE_FIRST_FIT = """
import os, signal, sys
from mcwm_agents.world_models.ensemble import Ensemble
from mcwm_agents.zoo.cli import main
Ensemble.loss = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_kill_9_in_the_first_fit(uninterrupted, pytestconfig):
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    killed = subprocess.run(
        [sys.executable, "-c", KILL_IN_THE_FIRST_FIT, *command("mcwm", "cut")], env=environment
    )
    assert killed.returncode == -signal.SIGKILL
    Path("cut/.checkpoint.zip.0000.partial").write_text("half a file")
    with Path("cut/metrics.csv").open("a") as metrics:
        metrics.write("6")
    uninterrupted("mcwm")
    assert resume() == 0
    assert_same_run("mcwm")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_writes_a_checkpoint_at_the_end_of_the_step(number, status, uninterrupted, capsys):
    before = signal.getsignal(number)
    with pytest.MonkeyPatch.context() as patch:
        at_call(
            patch, EnsembleSAC, "_store_transition", 85, lambda: [*map(signal.raise_signal, [number] * 2)]
        )
        assert train("mcwm", "cut") == status
    assert "checkpoint of step 85 is kept" in capsys.readouterr().err
    assert signal.getsignal(number) == before
    uninterrupted("mcwm")
    assert resume() == 0
    assert_same_run("mcwm")


def test_a_signal_does_not_wait_for_a_fit(monkeypatch):
    batches = at_call(monkeypatch, Ensemble, "loss", 1, lambda: signal.raise_signal(signal.SIGTERM))
    assert train("mcwm", "cut") == 143
    assert (len(batches), MCWM.load("cut/checkpoint.zip").num_timesteps) == (1, 59)


def test_a_full_disk_leaves_the_last_checkpoint_whole(uninterrupted, capsys):
    def fill_the_disk():
        patch.setattr(os, "fsync", no_space)

    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        at_call(patch, EnsembleSAC, "_store_transition", 95, fill_the_disk)
        assert train("mcwm", "cut") == 1
    cause, kept = capsys.readouterr().err.splitlines()
    assert cause == "error: cannot write cut/checkpoint.zip: No space left on device"
    assert "step 79" in kept and not list(Path("cut").glob("*.partial"))
    uninterrupted("mcwm")
    assert resume() == 0
    assert_same_run("mcwm")


@pytest.mark.parametrize("algo", ["mcwm", "darc"])
def test_on_another_env_it_goes_on_and_says_that_it_is_not_exact(algo, capsys):
    crashed(EnsembleSAC, "_store_transition", 85, algo, "cut", env=TOY, just_saved=True)
    assert resume() == 0
    assert "from step 84, but not exactly" in capsys.readouterr().out
    assert summary("cut")["provenance"]["inexact_resumes"] == [84]
    assert summary("cut")["access"]["target_train"] == 120


@pytest.mark.parametrize("algo", ["sac", "tqc", "crossq"])
def test_a_stock_agent_goes_on_with_its_replay_and_repeats_no_step(algo, capsys):
    crashed(ProtocolCallback, "_on_step", 31, algo, "cut", just_saved=True)
    crashed(ProtocolCallback, "_on_step", 66, algo, "cut", "--resume", just_saved=True)
    replay = algorithm_class(algo).load("cut/checkpoint.zip").replay_buffer
    assert replay.size() == len(set(replay.actions[:95, 0, 0])) == 95
    assert resume() == 0
    assert "not exactly" in capsys.readouterr().out
    record = summary("cut")
    assert (record["updates"], record["provenance"]["inexact_resumes"]) == (51, [30, 95])
    assert [point["online_step"] for point in record["validation"]] == [30, 60]
    assert algo != "sac" or SAC.load("cut/model.zip").replay_buffer.size() == 120


def test_auto_keeps_the_precision_that_the_run_began_in(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    crashed(EnsembleSAC, "_store_transition", 85, "mcwm", "cut", precision="auto")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert train("mcwm", "cut", "--resume", precision="bfloat16") == 2
    assert train("mcwm", "cut", "--resume", precision="auto") == 0
    assert summary("cut")["provenance"]["precision"] == "float32"


def test_changed_code_is_recorded(monkeypatch, capsys):
    crashed(EnsembleSAC, "_store_transition", 85, "mcwm", "cut")
    before = provenance.CODE_FINGERPRINT
    monkeypatch.setattr(provenance, "CODE_FINGERPRINT", "new")
    assert resume() == 0
    assert "not exactly: code_fingerprint changed" in capsys.readouterr().out
    assert summary("cut")["provenance"]["code_fingerprint"] == f"{before} then new"


def test_what_cannot_be_resumed_is_left_alone(capsys):
    def files():
        return {path: path.read_bytes() for path in Path("cut").iterdir() if path.name != folders.LOCK}

    crashed(EnsembleSAC, "_store_transition", 85, "mcwm", "cut")
    Path("cut/checkpoint.zip").write_bytes(Path("cut/checkpoint.zip").read_bytes()[:-900])
    before = files()
    assert train("mcwm", "cut") == 2
    assert train("mcwm", "cut", "--resume", gamma=0.5) == 2
    assert resume() == 2
    with folders.locked(Path("cut")):
        assert resume() == 75
    expected = ("pass --resume", "gamma is 0.99 there and 0.5 here", "truncated", "still going")
    for line, message in zip(capsys.readouterr().err.splitlines(), expected, strict=True):
        assert message in line
    assert files() == before


def test_resume_finds_the_default_folder_and_leaves_a_finished_run_as_it_is(capsys):
    arguments = command("target_sac", "unused")
    arguments = [word for word in arguments if word not in ("--run-dir", "unused")]
    assert main(arguments) == 0
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        at_call(patch, EnsembleSAC, "_store_transition", 85, crash)
        main(arguments)
    assert main([*arguments, "--resume"]) == 0
    first, second = sorted(Path("runs/target_sac").glob("*/*"))
    assert results(first) == results(second)

    before = {path: path.read_bytes() for path in second.iterdir()}
    assert main([*arguments, "--resume"]) == 0
    assert "already finished" in capsys.readouterr().out
    assert before == {path: path.read_bytes() for path in second.iterdir()}
