import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from runs import TOY, WALKER, results, summary, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import HORIZON, TINY, TINY_BACKBONE

from mcwm_agents import MCWM
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.run.provenance import fingerprint

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture(scope="module")
def run(tmp_path_factory, pytestconfig):
    """A run of the real script, and what it printed."""
    folder = tmp_path_factory.mktemp("run")
    command = [sys.executable, pytestconfig.rootpath / "train.py", "--algo", "mcwm", "--env", WALKER]
    done = subprocess.run(
        [
            *command,
            "--seed",
            "3",
            "--run-dir",
            folder,
            *tiny(TINY | {"imagination": {"every": 10, "rows": 400}}),
        ],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return folder, done.stdout


def test_the_run_folder_and_its_summary(run):
    folder, printed = run
    names = {path.name.partition(".out.")[0] for path in folder.iterdir()}
    assert names == {"config.yml", "model.zip", "metrics.csv", "equations.txt", "summary.json", "events"}
    record = summary(folder)
    assert [record[key] for key in ("format_version", "algo", "env", "seed")] == [1, "mcwm", WALKER, 3]
    test, route = record["test"], record["route"]
    assert [episode["seed"] for episode in test["episodes"]] == [20_000, 20_001, 20_002]
    assert test["return_mean"] == pytest.approx(sum(episode["return"] for episode in test["episodes"]) / 3)
    assert record["access"] == {
        "target_train": 120,
        "target_validation": sum(point["length_mean"] for point in record["validation"]),
        "target_test": sum(episode["length"] for episode in test["episodes"]),
        "simulator": 100,
    }
    assert route["selected"] == ("direct" if route["direct_risk"] < route["residual_risk"] else "residual")
    assert (record["provenance"]["precision"], record["provenance"]["threads"]) == ("float32", 1)
    phases = {name: seconds for name, seconds in record["timing"].items() if not name.endswith("total")}
    assert 0 < sum(phases.values()) < record["timing"]["total"]
    assert (folder / "equations.txt").read_text() == MCWM.load(folder / "model.zip").equations()

    closing = printed.partition("Test of")[2]
    for figure in (
        f"{route['direct_risk']:.4g}",
        f"{route['residual_risk']:.4g}",
        f"{test['return_mean']:,.1f}",
    ):
        assert figure in closing
    assert route["selected"] in closing and str(folder) in closing


def test_tensorboard_and_the_csv_hold_the_same_curves(run):
    events = EventAccumulator(str(run[0])).Reload()
    rows = list(csv.DictReader((run[0] / "metrics.csv").read_text().splitlines()))
    for tag in (
        *("rollout/ep_rew_mean", "rollout/ep_violations_mean", "validation/return_mean", "test/return_mean"),
        *("train/critic_loss", "train/actor_loss", "imagined/critic_loss", "train/violation_cost"),
        *("model/fresh_risk", "trust/weight_mean", "trust/rejection_rate", "route/direct_risk"),
    ):
        curve = {event.step: event.value for event in events.Scalars(tag)}
        assert curve == pytest.approx({int(row["step"]): float(row[tag]) for row in rows if row[tag]})


def test_config_yml_repeats_the_run(run):
    assert main(["train", "--conf-file", str(run[0] / "config.yml"), "--run-dir", "again"]) == 0
    assert results("again") == results(run[0])


def test_evaluate_reproduces_the_test_and_changes_nothing(run, capsys):
    before = {path: path.read_bytes() for path in run[0].iterdir()}
    assert main(["evaluate", str(run[0]), "--json"]) == 0
    test = summary(run[0])["test"]
    assert json.loads(capsys.readouterr().out) == test
    assert main(["evaluate", str(run[0]), "--episodes", "1"]) == 0
    assert f"{test['episodes'][0]['return']:,.1f} (1 episode)" in capsys.readouterr().out
    assert before == {path: path.read_bytes() for path in run[0].iterdir()}


def test_two_runs_get_two_folders_and_a_used_one_is_refused(capsys):
    for _ in range(2):
        assert main(["train", *TOY, "--route", "direct", *tiny()]) == 0
    first, second = sorted(Path("runs/mcwm/Toy_Slider-v0").iterdir())
    assert (first.name, second.name) == ("seed-0", "seed-0_2")
    assert results(first) == results(second)
    assert summary(first)["route"].items() >= {"selected": "direct", "forced": True}.items()

    content = (first / "summary.json").read_bytes()
    assert main(["train", *TOY, "--run-dir", str(first), *tiny()]) == 2
    assert "already exists" in capsys.readouterr().err
    assert (first / "summary.json").read_bytes() == content


def test_a_method_without_routing_on_an_env_without_violations(capsys):
    assert (
        main(
            [
                "train",
                "--algo",
                "target_sac",
                "--env",
                "Toy/Silent-v0",
                "--run-dir",
                "r",
                *tiny(TINY_BACKBONE),
            ]
        )
        == 0
    )
    record = summary("r")
    assert record["route"] is None and record["test"]["violations_mean"] is None
    assert (record["access"]["simulator"], record["access"]["target_test"]) == (0, 3 * HORIZON)
    assert not Path("r/equations.txt").exists()
    assert "violations  not measured" in capsys.readouterr().out


def test_a_run_that_fails_keeps_its_real_steps(capsys):
    assert main(["train", *TOY, "--env-kwargs", "nan_at:90", "--run-dir", "r", *tiny()]) == 1
    error = capsys.readouterr().err
    assert "at step 90" in error and "checkpoint of step 89 is kept" in error
    assert MCWM.load("r/checkpoint.zip").replay_buffer.size() == 89
    assert MCWM.load("r/unfinished.zip").replay_buffer.size() == 89
    assert not Path("r/summary.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"--algo mcmw --env {WALKER}", "did you mean 'mcwm'"),
        ("", "--env is required"),
        ("--env MCWM/WalkerFrction-v5", f"did you mean '{WALKER}'"),
        ("--env Pendulum-v1", "needs a simulator"),
        ("--env Pendulum-v1 --sim-env MountainCarContinuous-v0", "sim_env observes"),
        (f"--env {WALKER} -n 5000", "before the first update, at step 12,000"),
        (f"--env {WALKER} -n lots", "n_timesteps"),
        (f"--env {WALKER} --seed -1", "seed"),
        (f"--env {WALKER} --hyperparams gamma", "KEY:VALUE"),
        (f"--env {WALKER} --hyperparams gamma:0.9 gamma:0.8", "twice"),
        (f"--env {WALKER} --hyperparams gama:0.9", "did you mean 'gamma'"),
        (
            f"--env {WALKER} --hyperparams gamma:__import__('os').getpid()",
            "gamma: input should be a valid number",
        ),
        (f"--env {WALKER} --hyperparams use_sde:true", "use_sde=True is not supported"),
        (f"--env {WALKER} --hyperparams validation.first_seed:19999", "overlap"),
        (f"--env {WALKER} --env-kwargs gravity:2", "unknown argument 'gravity'"),
        (f"--env {WALKER} --conf-file missing.yml", "cannot read missing.yml"),
        (f"--env {WALKER} --device tpu", "cannot use device 'tpu'"),
        (f"--algo target_sac --env {WALKER} --route direct", "'route'"),
        (f"--algo mbpo --env {WALKER} --sim-data x.npz", "leave out --sim-data"),
        (f"--algo sac --env {WALKER} --target-data x.npz", "leave out --target-data"),
        (f"--env {WALKER} --sim-data x.npz", "cannot read sim_data"),
        (f"--env {WALKER} --sim-env x.npz", "--sim-data"),
        (f"--env {WALKER} --resum3", "did you mean '--resume'"),
        (f"--env {WALKER} --hyperparams buffer_size:1e12", "GB, and this machine has"),
        (f"--env {WALKER} --hyperparams sim_steps:1e12", "sim_steps=1,000,000,000,000 needs"),
        (f"--env {WALKER} --hyperparams route:drect", "did you mean 'direct'"),
        ("--algo darc --env Pendulum-v1", "needs a simulator"),
        ("--algo sim_sac --env Pendulum-v1", "needs a simulator"),
        ("--algo sac --env CartPole-v1", "action space must be a Box"),
        ("--algo target_sac --env FrozenLake-v1", "observation space must be a Box"),
        (f"--algo tqc --env {WALKER} --hyperparams gama:0.9", "did you mean 'gamma'"),
        (f"--algo crossq --env {WALKER} --hyperparams gamma:2", "gamma: input should be less"),
        (f"--algo sac --env {WALKER} --hyperparams policy_kwargs.depth:2", "'depth'"),
        (f"--algo sac --env {WALKER} -n 5000", "before the first update"),
        (f"--algo nowhere:Agent --env {WALKER}", "cannot import"),
        (f"--algo os:getpid --env {WALKER}", "not a Stable-Baselines3 algorithm"),
        ("--resume --run-dir gone", "no run to resume in gone"),
        (f"--algo target_sac --env {WALKER} --sim-env {WALKER}", "uses no simulator"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(arguments, message, monkeypatch, capsys):
    # Input that is let through must not start a whole run.
    monkeypatch.delattr("mcwm_agents.zoo.run.train._finish")
    assert main(["train", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (".", "no config.yml"),
        ("nowhere", "no model file"),
        (". --episodes 0", "1 or more"),
        (". --video a.txt", ".mp4"),
    ],
)
def test_evaluate_refuses_bad_input(arguments, message, capsys):
    assert main(["evaluate", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_config_from_a_later_release_is_refused(run, capsys):
    config = YAML().load(run[0] / "config.yml")
    config["format_version"] = 99
    YAML().dump(config, Path("newer.yml"))
    assert main(["train", "--conf-file", "newer.yml"]) == 2
    assert "format version 99" in capsys.readouterr().err


def test_the_fingerprint_covers_all_the_source(tmp_path):
    learner, deep = tmp_path / "mcwm_agents/learner.py", tmp_path / "mcwm_agents/a/b/c.py"
    deep.parent.mkdir(parents=True)
    learner.write_bytes(b"a = 1\n")
    original = fingerprint(tmp_path)
    learner.write_bytes(b"a = 1\r\n")
    assert fingerprint(tmp_path) == original
    deep.write_text("print()")
    assert fingerprint(tmp_path) != original
