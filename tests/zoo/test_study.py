"""Planning a study, and running its cells here and on a cluster."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from runs import SETTINGS, WALKER, Crash, at_call, crash, results

from mcwm_agents import EnsembleSAC
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.study import cluster, runner
from mcwm_agents.zoo.study.file import packaged_studies, read_study
from mcwm_agents.zoo.study.manifest import read_manifest
from mcwm_agents.zoo.study.plan import plan
from mcwm_agents.zoo.yaml_io import dump_yaml

ROOT = Path(__file__).parents[2]
MCWM = [sys.executable, "-m", "mcwm_agents.zoo"]
pytestmark = pytest.mark.usefixtures("scratch_folder")


def study_file(path="mine.yml", methods=("mcwm", "target_sac"), **fields):
    if isinstance(methods, tuple):
        methods = {algo: {"hyperparams": SETTINGS[algo]} for algo in methods}
    study = {"methods": methods, "tasks": [WALKER], "seeds": [0, 1], "n_timesteps": 120}
    Path(path).write_text(dump_yaml(study | {"hyperparams": {"test": {"episodes": 2}}} | fields))
    return str(path)


def records(out):
    return {path.parent.relative_to(out): results(path.parent) for path in Path(out).rglob("summary.json")}


def test_each_ablation_of_mcwm_plus_is_another_run():
    assert len({cell.folder for cell in runner.own_cells(plan(read_study("plus_mechanisms")))}) == 270


def test_the_help_names_every_packaged_study(capsys):
    with pytest.raises(SystemExit):
        main(["study", "--help"])
    assert set(packaged_studies()) <= set(re.findall(r"\w+", capsys.readouterr().out))


@pytest.mark.parametrize(("algo", "step", "minutes"), [("mcwm", 20_000, 30), ("mcwm_plus", -7_000, 15)])
def test_the_time_left_counts_every_step_that_has_updates(algo, step, minutes, monkeypatch):
    """10,000 of 40,000 online steps, or 38,000 of 45,000 + 50,000, have taken ten minutes."""
    (cell,) = plan(read_study(study_file(methods=[algo], seeds=[0], n_timesteps=50_000))).cells()
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=iter([0, 600]).__next__))
    clock = runner._Clock([cell], Path())
    Path(cell.folder).mkdir(parents=True)
    Path(cell.folder, "metrics.csv").write_text(f"step,loss\n{step},1.0\n")
    clock.look([cell])
    assert clock.time_left() == f"about 0:{minutes}:00 left"


def test_the_papers_studies_have_its_sizes_and_share_their_common_runs():
    names = ("main", "forced", "mechanisms", "backends")
    manifests = [plan(read_study(name)) for name in names]
    main_, forced, mechanisms, backends = ({cell.folder for cell in runner.own_cells(m)} for m in manifests)
    assert [len(cells) for cells in (main_, forced, mechanisms, backends)] == [180, 60, 240, 60]
    assert len(main_ & mechanisms) == len(forced & mechanisms & backends) == 30
    assert len({cell.folder for cell in manifests[1].cells()} & main_) == 30
    assert [cell.seed for cell in runner.own_cells(manifests[0])] == [
        s for s in range(101, 111) for _ in range(18)
    ]


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_every_cell_once_counting_from_0_or_1(first, capsys):
    listed = []
    for shard in ([], *(["--shard", f"{i}/3"] for i in range(first, first + 3))):
        assert main(["study", study_file(seeds={"first": 5, "count": 4}), "--dry-run", *shard]) == 0
        listed.append(capsys.readouterr().out.splitlines()[:-1])
    whole, *shards = ([line.split()[-1] for line in lines] for lines in listed)
    assert len(whole) == 8 and sorted(cell for shard in shards for cell in shard) == sorted(whole)
    assert [path.name for path in Path().iterdir()] == ["mine.yml"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"methods": ["mcwm", "mcwm"]}, "'mcwm' is listed twice"),
        ({"methods": ["mbop"]}, "did you mean 'mbpo'"),
        ({"methods": {"a": "sac", "b": "sac"}, "quick": True, "n_timesteps": None}, "same settings as a"),
        ({"methods": {"a": {"algo": "sac", "hyperparms": {}}}}, "did you mean 'hyperparams'"),
        ({"methods": {"a\nb": "sac"}}, "one line of text"),
        ({"methods": []}, "methods"),
        ({"hyperparams": {"gama": 1}}, f"mcwm on {WALKER}: unknown setting 'gama'"),
        ({"tasks": ["MCWM/Hoper-v5"]}, "did you mean 'MCWM/Hopper-v5'"),
        ({"tasks": {"t": {"env": "MCWM/Hopper-v5", "env_kwargs": {"shift": {"mass": 0}}}}}, "mass must be"),
        ({"seeds": [1, 1]}, "1 is listed twice"),
        ({"seeds": 3}, "expected a list"),
        ({"seed": [3]}, "did you mean 'seeds'"),
        ({"reference": "mcmw"}, "did you mean 'mcwm'"),
        ({"format_version": 2}, "format version 2"),
        (
            {
                "methods": {"a": "sac", "b": {"algo": "sac", "hyperparams": {"n_timesteps": 20_000}}},
                "n_timesteps": None,
            },
            f"differ in n_timesteps cannot be compared: it is 50000 for a on {WALKER}, "
            f"and 20000 for b on {WALKER}. Set it for the whole study",
        ),
    ],
)
def test_a_bad_study_is_refused_before_any_run(fields, message, capsys):
    assert main(["study", study_file(**fields)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("runs").exists()


@pytest.mark.parametrize("shard", ["4/3", "1", "a/b", "0/0"])
def test_a_bad_shard_is_refused(shard, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["study", "small", "--shard", shard])
    assert "expected I/N" in capsys.readouterr().err


def test_each_method_is_given_the_inputs_that_it_can_use():
    pair = {"env": "Toy/Slider-v0", "sim_env": "Toy/SliderSim-v0"}
    file = study_file(methods=("mcwm", "mbpo", "darc", "sim_sac", "sac"), tasks={"toy": pair})
    given = [group.config["sim_env"] is not None for group in plan(read_study(file)).groups]
    assert given == [True, False, True, True, False]


class Here:
    """Runs cells in this process, which spares each its imports."""

    workers = 1

    def __init__(self, *args):
        pass

    def run(self, config, folder, log, inputs):
        Path("cell.yml").write_text(config)
        return main(["train", "--resume", "--conf-file", "cell.yml", "--run-dir", str(folder)])

    def stop(self):
        pass


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A study run by two commands at once, with real processes, and what each printed."""
    folder = tmp_path_factory.mktemp("local")
    command = [*MCWM, "study", study_file(folder / "mine.yml"), "--out", folder / "out", "--workers", "1"]
    both = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    printed = [process.communicate()[0] for process in both]
    assert [process.returncode for process in both] == [0, 0]
    return folder / "out", printed


@pytest.mark.slow
def test_two_commands_share_a_folder_and_run_each_cell_once(local):
    out, printed = local
    logs = [path.read_text() for path in (out / "logs").iterdir()]
    assert [log.count("Watch it with") for log in logs] == [1] * 4
    assert "".join(printed).count(": return ") == len(records(out)) == 4
    assert all(record["provenance"]["threads"] == 1 for record in records(out).values())
    assert main(["report", str(out), "--out", "report"]) == 0


@pytest.mark.slow
def test_run_again_it_skips_resumes_and_takes_added_seeds(local, monkeypatch, capsys):
    monkeypatch.setattr("mcwm_agents.zoo.study.process.Processes", Here)
    assert main(["study", study_file(seeds=[0], methods=("mcwm",), name="other")]) == 0
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        at_call(patch, EnsembleSAC, "_store_transition", 90, crash)
        main(["study", study_file(), "--seeds", "1", "--shard", "0/2"])
    capsys.readouterr()
    assert main(["study", study_file(), "--dry-run"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[:4]] == [
        "finished",
        "new",
        "begun",
        "new",
    ]

    assert main(["study", study_file()]) == 0
    printed = capsys.readouterr().out
    assert "3 to run" in printed and "Resuming from step 79, exactly" in printed and " left)" in printed
    assert records("runs/study") == records(local[0])
    assert main(["study", study_file(), "--seeds", "0"]) == 0
    assert "0 to run" in capsys.readouterr().out
    assert read_manifest(Path("runs/study/mine.study.json")).seeds == [0, 1]


OWN_ALGORITHM = """
import os, signal
from stable_baselines3 import TD3

class Mine(TD3):
    def __init__(self, *args, fate="live", **kwargs):
        super().__init__(*args, **kwargs)
        self.fate = fate

    def train(self, *args, **kwargs):
        if self.fate == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fate == "raise":
            raise ZeroDivisionError("no luck")
        super().train(*args, **kwargs)
"""


def own_methods(*fates):
    Path("own_algorithm.py").write_text(OWN_ALGORITHM)
    sys.modules.pop("own_algorithm", None)
    return {
        fate: {"algo": "own_algorithm:Mine", "hyperparams": SETTINGS["sac"] | {"fate": fate}}
        for fate in fates
    }


@pytest.mark.slow
def test_a_users_algorithm_is_an_arm_and_a_failing_cell_stops_no_other(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    assert (
        main(
            ["study", study_file(methods=own_methods("crash", "raise", "live"), seeds=[0]), "--workers", "1"]
        )
        == 1
    )
    printed = capsys.readouterr().out
    assert "FAILED: killed by signal 9" in printed and "FAILED: ZeroDivisionError: no luck" in printed
    assert "1 of 3 cells are finished, 2 failed" in printed
    assert main(["report", "runs/study"]) == 0
    assert "1 of 3 runs are finished, and 2 missing" in capsys.readouterr().out


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_sigterm_checkpoints_the_cell_in_progress_and_starts_no_other(capsys):
    def stop_it():
        wait_for(lambda: list(Path().rglob("checkpoint.zip")))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_it, daemon=True).start()
    assert main(["study", study_file(n_timesteps=10**6), "--workers", "1"]) == 143
    assert "same command" in capsys.readouterr().err
    (log,) = Path("runs/study/logs").iterdir()
    assert "is kept" in log.read_text()


@pytest.fixture
def nodes(monkeypatch):
    """Two nodes of one core each, on loopback."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # At Ray's own low priority, the cells starve beside the other tests.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    # The dashboard's process asks cloud metadata addresses about the machine, even with statistics off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None)
    nodes = cluster_utils.Cluster()
    try:
        for _ in range(2):
            last = nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
        yield nodes.address, psutil.Process(last.all_processes["raylet"][0].process.pid)
    finally:
        nodes.shutdown()


@pytest.mark.slow
def test_on_ray_with_a_node_killed_the_records_equal_the_local_ones(nodes, local):
    address, raylet = nodes
    command = [*MCWM, "study", study_file(), "--ray", address, "--out", "out"]

    def cells(under):
        """The run folders of the cells that are training."""
        lines = {}
        for child in under.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                lines[child.pid] = child.cmdline()
        return [Path(line[-1].partition("=")[2]) for line in lines.values() if "--resume" in line]

    with subprocess.Popen(command) as driver:
        try:
            (cell,) = wait_for(lambda: cells(raylet))
            assert not cell.is_relative_to(Path.cwd())
            for process in (raylet, *raylet.children(recursive=True)):
                process.kill()
            assert driver.wait(timeout=300) == 0
        finally:
            driver.kill()
    assert records("out") == records(local[0]) and len(list(Path("out").rglob("model.zip"))) == 4

    # A command that is stopped brings the checkpoint of the cell in progress back.
    long = study_file("long.yml", methods=("target_sac",), seeds=[0], n_timesteps=10**6)
    with subprocess.Popen([*MCWM, "study", long, "--ray", address, "--out", "cut"]) as driver:
        try:
            wait_for(lambda: any((cell / "metrics.csv").exists() for cell in cells(psutil.Process())))
            driver.terminate()
            assert driver.wait(timeout=200) == 143
        finally:
            driver.kill()
    assert EnsembleSAC.load(next(Path("cut").rglob("checkpoint.zip"))).access["target_train"] >= 20


def test_a_cluster_that_is_not_there_is_refused_at_once(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", object())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert main(["study", study_file(), "--ray", f"127.0.0.1:{unused.getsockname()[1]}"]) == 2
    assert "cannot reach Ray" in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.slow
def test_a_node_is_sent_the_cells_own_modules_and_data(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    (cell,) = plan(read_study(study_file(methods=own_methods("live"), seeds=[0]))).cells()
    config = cell.config.model_dump()
    assert cluster._local_inputs(config, [Path("data/a.npz"), Path("/elsewhere"), *cell.group.paths]) == [
        Path("data/a.npz"),
        Path("own_algorithm.py"),
    ]
    inputs = cluster._read(Path(), cluster._local_inputs(config, cell.group.paths))
    Path("own_algorithm.py").unlink()
    status, _, files = cluster._on_a_node(cell.config.to_yaml(), {}, inputs, cluster.CODE_FINGERPRINT)
    assert (status, json.loads(files["summary.json"])["algo"]) == (0, "own_algorithm:Mine")
    assert b"other code" in cluster._on_a_node(cell.config.to_yaml(), {}, inputs, "older")[1]
