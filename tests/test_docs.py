import json
import re
import shlex
import signal
import tomllib
from collections import ChainMap
from pathlib import Path

import gymnasium as gym
import pytest
from ruamel.yaml import YAML
from runs import WALKER, at_call, summary, tiny
from toys import TINY_BACKBONE, TINY_PLUS

from mcwm_agents import EnsembleSAC, MCWMPlus
from mcwm_agents.agents.darc import DARCConfig
from mcwm_agents.agents.ensemble_sac import EnsembleSACConfig
from mcwm_agents.agents.h2o import H2OConfig
from mcwm_agents.agents.mcwm import MCWMConfig
from mcwm_agents.agents.mcwm_plus.config import MCWMPlusConfig
from mcwm_agents.agents.par import PARConfig
from mcwm_agents.agents.vgdf import VGDFConfig
from mcwm_agents.schema import leaves
from mcwm_agents.world_models.fitting import FitConfig
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.cli.parser import build_parser
from mcwm_agents.zoo.run.build import build_trainer
from mcwm_agents.zoo.run.config import from_arguments

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PLUS = ROOT / "docs/mcwm-plus.md"


def documented_defaults(pages):
    text = "\n\n".join(page.read_text(encoding="utf-8") for page in pages)
    tables = "\n".join(re.findall(r"^\| Setting \| Default .*?\n\n", text, re.M | re.S))
    rows = re.findall(r"^\| `(\S+)` \| (.+?) \|", tables, re.M)
    return {name: YAML(typ="safe").load(default) for name, default in rows}


def defaults(*configs):
    return dict(leaves(dict(ChainMap(*(config().model_dump(mode="json") for config in reversed(configs))))))


def test_every_setting_is_documented_with_its_default():
    documented = documented_defaults(page for page in PAGES if page != PLUS)
    for section in ("residual", "termination_head"):
        for name in FitConfig.model_fields:
            documented.setdefault(f"{section}.{name}", documented[f"ensemble.{name}"])
    # The baselines' page has the settings that they alone have.
    expected = defaults(EnsembleSACConfig, DARCConfig, MCWMConfig)
    own = defaults(PARConfig, VGDFConfig, H2OConfig).items()
    shared = ("ensemble.", "restoration")
    assert documented == {name: value for name, value in own if not name.startswith(shared)} | expected


def test_mcwm_plus_has_the_defaults_on_its_page_and_otherwise_those_of_mcwm():
    documented, actual = documented_defaults([PLUS]), defaults(MCWMPlusConfig)
    inherited = {name: value for name, value in defaults(MCWMConfig).items() if name in actual}
    assert inherited | documented == actual


def test_the_readmes_example_finds_the_gap_and_trains(scratch_folder, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    exec(code.replace("sim_steps=8_000", "**tiny").replace("2_000", "80"), {"tiny": TINY_PLUS})
    # The pendulum's speed gains 3·g·sin θ·dt / 2, and g is 2 higher.
    found = re.search(r"delta_obs_2 = .*\n +\+ (\S+) \* obs_1 ", capsys.readouterr().out)
    assert float(found[1]) == pytest.approx(0.15, rel=0.02)
    assert MCWMPlus.load("agent").access["target_train"] == 80


def blocks(language):
    return [
        code
        for page in PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]


def commands():
    for line in re.split(r"\n|&&", "".join(blocks("sh")).replace("\\\n", "")):
        words = shlex.split(re.sub(r"python (train|evaluate)\.py", r"mcwm \1", line), comments=True)
        if words[:1] == ["mcwm"]:
            yield words[1:]


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_a_documented_command_has_real_flags_and_settings(words, monkeypatch):
    args = build_parser().parse_args([word.replace("$SLURM_ARRAY_TASK_ID", "1") for word in words])
    if words[0] != "train" or not args.env or args.conf_file or args.target_data or args.pretrained:
        return
    # The contributor's agent has its own test.
    if ":" not in (args.algo or "") and args.device != "cuda":
        monkeypatch.syspath_prepend(ROOT / "examples")
        trainer = build_trainer(from_arguments(args), trusted=False)
        trainer.envs.close()
        assert trainer.config.env == args.env


def test_the_snippets_of_the_suites_page_run(capsys):
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/tasks.md").read_text("utf-8"), re.S)), {})
    assert capsys.readouterr().out.startswith("False 0.0\n")


TASK, AGENT = re.findall(r"```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text("utf-8"), re.S)


def test_the_contributors_task_runs(monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    names = {}
    exec(TASK, names)
    assert names["masses"][1] == pytest.approx(2 * names["masses"][0])


def test_the_contributors_agent_runs_from_the_command_line_and_in_a_study(
    scratch_folder, monkeypatch, capsys
):
    Path("cautious.py").write_text(AGENT)
    monkeypatch.syspath_prepend(scratch_folder)
    algo = "cautious:CautiousSAC"
    settings = TINY_BACKBONE | {"sim_steps": 100, "sim_random_steps": 40, "cost": 2}
    words = ["train", "--algo", algo, "--env", WALKER, "--run-dir", "r", *tiny(settings)]
    with pytest.MonkeyPatch.context() as patch:
        at_call(patch, EnsembleSAC, "_store_transition", 89, lambda: signal.raise_signal(signal.SIGTERM))
        assert main(words) == 143
    assert main([*words, "--resume"]) == 0
    assert "from step 89, exactly" in capsys.readouterr().out
    record = summary("r")
    assert (record["access"]["simulator"], record["updates"]) == (100, 2 * 61 + 51)
    assert main(["evaluate", "r", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == record["test"]

    methods = {"cautious": {"algo": algo, "hyperparams": settings}}
    study = {"seeds": [0], "tasks": [WALKER], "methods": methods, "n_timesteps": 120}
    Path("study.yml").write_text(json.dumps(study | {"hyperparams": {"test": {"episodes": 3}}}))
    assert main(["study", "study.yml", "--out", "out"]) == 0
    (cell,) = Path("out").rglob("summary.json")
    # The cell never stopped, and is the same run.
    assert all(summary(cell.parent)[key] == record[key] for key in ("test", "curves_checksum"))
    assert main([*words[:6], "other", *tiny(settings | {"cost": -1})]) == 2
    assert "cost: input should be greater than or equal to 0" in capsys.readouterr().err


def test_the_citation_is_of_this_version():
    citation = YAML(typ="safe").load(ROOT / "CITATION.cff")
    assert citation["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
