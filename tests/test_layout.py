"""What importing the package costs and changes. import-linter holds the layers, in `make lint`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "code",
    [
        "import gymnasium, mcwm_envs; [gymnasium.make(task) for task in mcwm_envs.SUITE]",
        "from mcwm_agents.zoo.cli.catalogue import catalogue; catalogue()",
        "from mcwm_agents.zoo import cli; cli.build_parser().format_help()",
    ],
)
def test_tasks_and_help_load_neither_torch_nor_sb3(code):
    report = "; import sys; print(sorted({'torch', 'stable_baselines3'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code + report], cwd=ROOT, text=True) == "[]\n"


@pytest.mark.slow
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


def test_at_most_eight_modules_lie_loose_at_the_top():
    assert 0 < len(list(ROOT.glob("mcwm_agents/*.py"))) <= 8
