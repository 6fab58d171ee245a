import json
from pathlib import Path

import pytest
from runs import SETTINGS, Crash, at_call, crash, results, summary, train

from mcwm_agents import MCWMPlus
from mcwm_agents.zoo.cli import main

pytestmark = pytest.mark.usefixtures("scratch_folder")
HOPPER = "MCWM/Hopper-v5"


def hopper(*kwargs):
    return "--env", HOPPER, "--env-kwargs", *kwargs


@pytest.mark.slow
def test_a_study_trains_one_phase_a_seed_and_its_cells_are_the_runs_that_train_their_own(monkeypatch, capsys):
    monkeypatch.setattr("mcwm_agents.zoo.report.figures.pictures", lambda *args: ())
    study = {
        "methods": {"mcwm_plus": {"hyperparams": SETTINGS["mcwm_plus"] | {"test": {"episodes": 3}}}},
        "tasks": {f"mass {m}": {"env": HOPPER, "env_kwargs": {"shift": {"mass": m}}} for m in (2, 3)},
    }
    Path("s.yml").write_text(
        json.dumps(study | {"seeds": [0], "n_timesteps": 120, "share_simulator_phases": True})
    )
    assert main(["study", "s.yml", "--out", "out", "--workers", "1"]) == main(["report", "out"]) == 0
    assert "2 of the records share their simulator phase" in capsys.readouterr().out
    (second,) = (
        path.parent
        for path in Path("out").rglob("summary.json")
        if "simulator_updates" not in summary(path.parent)["timing"]
    )
    assert train("mcwm_plus", "alone", env=hopper("shift.mass:3")) == 0
    for key in ("test", "validation", "access", "updates", "route"):
        assert results(second)[key] == results("alone")[key]


def test_a_phase_is_shared_only_if_all_that_it_depends_on_is_the_same():
    heavy = hopper("shift.mass:2")

    def is_new(algo="mcwm_plus", *flags, env=heavy, **settings):
        before = len(list(Path("phases").glob("*.zip")))
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
            # The target phase is not needed.
            at_call(patch, MCWMPlus, "learn", 1, crash)
            train(
                algo,
                f"r{len(list(Path().iterdir()))}",
                "--shared-phases",
                "phases",
                *flags,
                env=env,
                **settings,
            )
        return len(list(Path("phases").glob("*.zip"))) > before

    assert is_new()
    assert not is_new("mcwm_sysid", env=hopper("shift.gravity:0.5"), violation_budget=3, initial_steps=70)
    assert is_new("mcwm_plus", "--seed", "1") and is_new(gamma=0.9)
    assert is_new("mcwm_plus", "--sim-env-kwargs", "randomize.mass:[1,2]")
    assert is_new(env=hopper("constraints.speed:1"))
