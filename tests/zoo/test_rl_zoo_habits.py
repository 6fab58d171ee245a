import csv
import importlib.util
import json
from pathlib import Path

import pytest
from runs import TOY, command, summary, train
from toys import Slider

from mcwm_agents.errors import InputError
from mcwm_agents.zoo.cli import build_parser, main
from mcwm_agents.zoo.literals import read_expression
from mcwm_agents.zoo.run.build import build_trainer
from mcwm_agents.zoo.run.config import from_arguments, read_run_config
from mcwm_agents.zoo.yaml_io import read_yaml

pytestmark = pytest.mark.usefixtures("scratch_folder")
RL_ZOO = importlib.util.find_spec("rl_zoo3")

SECTION = """
Pendulum-v1: &defaults
  n_timesteps: !!float 1.2e2
  policy: 'MlpPolicy'
  learning_rate: lin_1e-3
  batch_size: 16
  n_envs: 2
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  env_wrapper:
    - gymnasium.wrappers.TimeLimit:
        max_episode_steps: 7
  train_freq: !!python/tuple [1, "step"]
  policy_kwargs: "dict(net_arch=[8, 8], activation_fn=nn.Tanh)"
  learning_starts: 10
NotInstalled-v0:
  <<: *defaults
"""


@pytest.mark.parametrize("algo", ["sac", "target_sac"])
def test_a_section_in_rl_zoos_layout_takes_effect(algo, capsys):
    Path("zoo.yml").write_text(SECTION)
    more = ["-params", "log_every:20", "validation.checkpoints:1", *["initial_steps:20"] * (algo != "sac")]
    assert (
        main(["train", "--algo", algo, "--env", "Pendulum-v1", "-conf", "zoo.yml", "--run-dir", "r", *more])
        == 0
    )
    record, config = summary("r"), read_run_config(Path("r/config.yml"))
    assert (record["access"]["target_train"], record["test"]["length_mean"], config.n_envs) == (120, 7, 2)
    with Path("r/metrics.csv").open() as file:
        rates = {
            int(row["step"]): float(row["train/learning_rate"])
            for row in csv.DictReader(file)
            if row["train/learning_rate"]
        }
    assert rates[60] == pytest.approx(5e-4, abs=2e-5) and rates[100] == pytest.approx(1e-3 / 6, abs=2e-5)
    capsys.readouterr()
    assert main(["evaluate", "r", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == record["test"]


def test_expressions_are_read_and_never_run():
    assert read_expression("dict(a=(1, -2.5), b=dict(c=th.nn.ReLU, d=None))", "x") == {
        "a": [1, -2.5],
        "b": {"c": "ReLU", "d": None},
    }
    for text in ("dict(a=open('ran', 'w'))", "dict(**b)", "(1).__class__", "dict(a=2**99999999)", "(1,"):
        with pytest.raises(InputError, match="nothing is evaluated"):
            read_expression(text, "policy_kwargs")
    assert not Path("ran").exists()


@pytest.mark.skipif(RL_ZOO is None, reason="needs RL Zoo")
@pytest.mark.parametrize(
    ("name", "algo"),
    [
        ("sac", "sac"),
        ("tqc", "tqc"),
        ("crossq", "crossq"),
        *((name.lower(), f"stable_baselines3:{name}") for name in ("TD3", "PPO", "A2C")),
    ],
)
def test_rl_zoos_own_files_build_their_agents(name, algo):
    file = Path(RL_ZOO.origin).with_name("hyperparams") / f"{name}.yml"
    sections = read_yaml(file)
    for env in sections.keys() & {"Pendulum-v1", "MountainCarContinuous-v0", "Hopper-v4"}:
        words = ["train", "--algo", algo, "--env", env, "-conf", str(file), "-n", "20000"]
        trainer = build_trainer(from_arguments(build_parser().parse_args(words)), trusted=False)
        trainer.envs.close()
        model, section = trainer.model, sections[env]
        assert (model.gamma, model.n_envs) == (section.get("gamma", 0.99), section.get("n_envs", 1))
        assert (model.get_vec_normalize_env() is not None) == bool(section.get("normalize"))


def search(*more, algo="target_sac"):
    return main([*command(algo, "s", env=TOY[:2]), "-optimize", *more])


@pytest.mark.parametrize("algo", ["target_sac", "sac"])
def test_a_search_uses_validation_alone_and_counts_its_steps(algo, monkeypatch, capsys):
    seeds, steps, reset, step = [], [], Slider.reset, Slider.step
    monkeypatch.setattr(
        Slider, "reset", lambda self, **kwargs: seeds.append(kwargs.get("seed")) or reset(self, **kwargs)
    )
    monkeypatch.setattr(Slider, "step", lambda self, action: steps.append(1) or step(self, action))
    space = (
        "--search-space",
        "learning_rate:{low: 1e-4, high: 1e-1, log: true}",
        "policy_kwargs.net_arch:[[4], [8, 8]]",
    )
    assert search("--n-trials", "2", *space, algo=algo) == 0
    assert search("--n-trials", "3", *space, "--resume", algo=algo) == 0
    result = json.loads(Path("s/search.json").read_text())
    assert len(steps) == 3 * 140 == result["access"]["target_train"] + result["access"]["target_validation"]
    assert "The search spent 420 target steps" in capsys.readouterr().out
    assert not set(seeds) & set(range(20_000, 20_020))
    assert len({trial["hyperparams"]["learning_rate"] for trial in result["trials"]}) == 3
    assert main(["train", "--conf-file", "s/best.yml", "--run-dir", "best"]) == 0
    assert summary("best")["validation"][-1]["return_mean"] == max(t["return"] for t in result["trials"])


@pytest.mark.parametrize(
    ("space", "message"),
    [("gama:[0.9]", "gamma"), ("gamma:[0.9, 7]", "gamma"), ("gamma:0.9", "a list of values")],
)
def test_a_mistaken_search_space_costs_no_step(space, message, capsys):
    assert search("--search-space", space) == 2
    assert message in capsys.readouterr().err and not Path("s").exists()


def test_track_logs_the_curves_and_the_test_to_weights_and_biases(monkeypatch, tmp_path):
    import wandb

    for name in ("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    assert train("mcwm_plus", "r", "--track", "--wandb-project-name", "sliders", env=TOY) == 0
    wandb.teardown()
    (file,) = Path("r/wandb").glob("offline-run-*/*.wandb")
    record, written = summary("r"), file.read_bytes()
    figures = record["test"]["return_mean"], record["validation"][0]["return_mean"]
    for text in ("sliders", "train/critic_loss", "simulator/", *map(repr, figures)):
        assert text.encode() in written, text
