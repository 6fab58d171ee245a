import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from runs import SETTINGS, WALKER, command, summary, tiny, train
from toys import TINY_PLUS

from mcwm_agents import MCWM, MCWMPlus
from mcwm_agents.nn import kernel
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.run.provenance import CODE_FINGERPRINT

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("scratch_folder")]


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_the_custom_pair(capsys):
    import custom_pair

    custom_pair.main(600)
    printed = capsys.readouterr().out
    assert (
        "step 100: return -" in printed and "violations None" not in printed and "delta_obs_2 = " in printed
    )
    assert train("mcwm", "r", env=("--env", "custom_pair:HeavyPendulum-v0", "--sim-env", "Pendulum-v1")) == 0
    assert summary("r")["trust"]["rejection_rate"] > 0


def test_the_custom_candidate(capsys):
    import custom_candidate

    custom_candidate.main()
    printed = capsys.readouterr().out
    assert "from speed 1 with no push: [0.1 0.7]" in printed and "the agent deploys: linear" in printed


def test_the_real_time_plant_drops_its_link_and_no_step_is_lost(capsys):
    import servo_rig

    servo_rig.main(150, **TINY_PLUS | {"validation": {"episodes": 1, "checkpoints": 1}})
    printed = capsys.readouterr().out
    assert "After 81 steps, the plant dropped its link" in printed
    assert "The plant took 200 steps: 150 are stored, and 50 were validation" in printed


def test_the_tutorial(capsys):
    import servo_log

    page = (ROOT / "docs/tutorial.md").read_text("utf-8").replace("\\\n", "")
    log, training, export = map(shlex.split, re.findall(r"```sh\n(.*?)```", page, re.S))
    assert log[1] == "servo_log.py"
    servo_log.main(log[2], episodes=2)
    brief = tiny(TINY_PLUS | {"validation": {"episodes": 1, "checkpoints": 1}})[2:-1]
    assert main([*training[1:], "-n", "50", *brief, "test.episodes:1"]) == main(export[1:]) == 0
    assert summary("servo-run")["access"].items() >= {"target_logged": 98, "target_train": 50}.items()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    wanted, _ = MCWMPlus.load("servo-run/model.zip").predict([0.5, 0.0], deterministic=True)
    assert names["volts"][0] == pytest.approx(wanted, abs=1e-4)


# Not imported here: it would replace Gymnasium's `TimeLimit` for every later test.
@pytest.mark.skipif(importlib.util.find_spec("rl_zoo3") is None, reason="needs RL Zoo")
def test_rl_zoo_trains_and_plays_our_agent():
    script = [sys.executable, ROOT / "examples/rl_zoo.py"]
    common = ["--algo", "mcwm", "--env", WALKER, "--num-threads", "1"]
    settings = [f"{name}:{value!r}" for name, value in SETTINGS["mcwm"].items()]
    training = [
        "--conf-file",
        ROOT / "examples/rl_zoo.yml",
        "-n",
        "120",
        "--eval-freq",
        "60",
        "-params",
        *settings,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([*script, "train", *common, *training], env=environment, check=True)
    (saved,) = Path("logs/mcwm").glob("*/MCWM-WalkerFriction-v5.zip")
    assert MCWM.load(saved).access.items() >= {"target_train": 120, "simulator": 100}.items()
    playing = ["--folder", "logs", "--no-render", "-n", "300"]
    assert b"Episode Reward" in subprocess.check_output(
        [*script, "enjoy", *common, *playing], env=environment
    )


@pytest.mark.parametrize(
    "compiler",
    [{}, {"CC": "false"}],
    ids=["as it is", "without a compiler"],
)
def test_the_wheel_runs_with_its_packaged_configs(compiler, tmp_path):
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "*.so", "build", "runs")
    shutil.copytree(ROOT, source, ignore=ignored)
    build = "from setuptools import build_meta; print(build_meta.build_wheel('..'))"
    wheel = subprocess.check_output(
        [sys.executable, "-c", build], cwd=source, env=os.environ | compiler, text=True
    ).split()[-1]
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    configs = {path.relative_to(ROOT) for path in ROOT.glob("[mz]*_*/**/*.yml")}
    assert {path.relative_to("site") for path in Path("site").rglob("*.yml")} == configs

    code = "import zoo_configs; print(zoo_configs.__file__); import mcwm_agents.zoo.__main__"
    arguments = command("mcwm", "r", "--quick")
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *arguments], env=os.environ | {"PYTHONPATH": "site"}
    )
    assert printed.startswith(bytes(tmp_path / "site")) and summary("r")["access"]["target_train"] == 120
    provenance = summary("r")["provenance"]
    assert provenance["kernels"] == ("torch" if compiler or kernel.library is None else "native")
    assert provenance["code_fingerprint"] == CODE_FINGERPRINT
