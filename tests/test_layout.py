"""Imports point one way: zoo → agents → components → data and networks."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
AGENTS = {
    "adjustment",
    "archive",
    "collection",
    "companions",
    "targets",
    "twins",
    "vec_envs",
    "assembly",
    "backbone",
    "darc",
    "episode_state",
    "mbpo",
    "mcwm",
    "mcwm_plus",
    "pair",
    "persistence",
    "plus_loop",
    "policy",
    "pretraining",
    "replay",
}
COMPONENTS = {"actor_critic", "domain_classifier", "episodes", "imagination", "learner", "models", "trust"}
COMPONENTS |= {"guard", "slow_reward", "validation", "violation_budget", "world_model"}


def level(module):
    package, name = [*module.split("."), ""][:2]
    if package == "mcwm_envs":
        return 0
    return 4 if name == "zoo" else 3 if name in AGENTS else 2 if name in COMPONENTS else 1


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    paths = set(ROOT.glob("mcwm_*/**/*.py")) - {ROOT / "mcwm_agents/__init__.py"}
    assert len(paths) > 30
    for path in paths:
        own = level(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for imported in imports(path):
            if imported.startswith("mcwm_"):
                assert level(imported) <= own, f"{path} imports {imported}"
            assert own >= 3 or not imported.startswith("stable_baselines3"), f"{path} imports {imported}"


@pytest.mark.parametrize(
    "code",
    [
        "import gymnasium, mcwm_envs; [gymnasium.make(task) for task in mcwm_envs.SUITE]",
        "from mcwm_agents.zoo.catalogue import catalogue; catalogue()",
        "from mcwm_agents.zoo import cli; cli._parser().format_help()",
    ],
)
def test_tasks_and_help_load_neither_torch_nor_sb3(code):
    report = "; import sys; print(sorted({'torch', 'stable_baselines3'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code + report], cwd=ROOT, text=True) == "[]\n"


def test_importing_and_training_change_no_global_torch_setting():
    code = """
import torch
def settings():
    return (
        torch.get_num_threads(), torch.get_default_dtype(), torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled(), torch.backends.mkldnn.enabled,
        torch.tensor(1e-39).mul(1.0).item(), torch.get_rng_state().tolist(),
    )
torch.set_num_threads(2)
before = settings()
import toys
toys.tiny_mcwm().learn(80)
print(settings() == before)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment) == b"True\n"
