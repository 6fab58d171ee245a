"""Input that would exhaust the machine is refused at once, and a hint is a real near miss."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from runs import WALKER
from toys import Slider, logged, tiny_sac

from mcwm_agents import RoutedWorldModel, memory
from mcwm_agents.errors import InputError
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.zoo.yaml_io import load_yaml
from mcwm_envs import SUITE
from mcwm_envs.arguments import near_miss

pytestmark = pytest.mark.usefixtures("scratch_folder")
ROOT = Path(__file__).parents[1]

ALIASES = "a0: &a0 [x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
FILES = {
    "deep.yml": "default:\n  gamma: " + "[" * 600 + "]" * 600,
    "indented.yml": "".join(f"{' ' * n}a:\n" for n in range(600)),
    "aliases.yml": ALIASES,
    "merges.yml": "a0: &a0 {x: 1}\n"
    + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40)),
    "chain.yml": "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 600)),
    "texts.yml": f"default: {{gamma: [&a {'x' * 100_000}{', *a' * 50_000}]}}",
    "cycle.yml": "default: &a {ensemble: *a}",
    "large.yml": "#" * 2_000_000,
}
TRAIN = f"train --env {WALKER}"
REFUSED = {
    f"{TRAIN} -conf deep.yml": "nested more than 50",
    f"{TRAIN} -conf indented.yml": "nested more than 50",
    f"{TRAIN} -conf chain.yml": "nested more than 50",
    f"{TRAIN} -conf aliases.yml": "more than 200,000 values",
    f"{TRAIN} -conf merges.yml": "more than 200,000 values",
    f"{TRAIN} -conf texts.yml": "more than 200,000 values",
    f"{TRAIN} -conf cycle.yml": "contains itself",
    f"{TRAIN} -conf large.yml": "larger than 1,000,000 bytes",
    "study aliases.yml": "more than 200,000 values",
    f"{TRAIN} -params {'a.' * 2000}a:1": "nested more than 50",
    f"{TRAIN} --env-kwargs shift:{'[' * 600}": "nested more than 50",
    f"{TRAIN} -params batch_size:1e10": "batch_size: input should be less",
    f"{TRAIN} -params batch_size:5e6": "activations, and the limit",
    f"{TRAIN} -params batch_size:3e5": "this machine has 6.0 GB",
    f"{TRAIN} -params buffer_size:1e8": "this machine has 6.0 GB",
    f"{TRAIN} -params policy_kwargs.net_arch:[1000000,1000000]": "net_arch",
    f"{TRAIN} -params policy_kwargs.net_arch:[30000,30000]": "weights, and the limit",
    f"{TRAIN} -params policy_kwargs.n_critics:1e6": "n_critics",
    f"{TRAIN} -params ensemble.members:1000 ensemble.hidden:[1000,1000]": "ensemble.hidden",
    f"{TRAIN} -params ensemble.batch_size:1e7": "ensemble.hidden with a batch",
    f"{TRAIN} -params residual.reward_hidden:[60000,60000]": "residual.reward_hidden",
    f"{TRAIN} -params confidence.rows:1e7": "confidence.hidden with a batch",
    f"{TRAIN} -params imagination.rows:1e7": "imagination.rows",
    f"{TRAIN} -params validation.episodes:1e12": "validation.episodes",
    f"{TRAIN} -params test.episodes:1e12": "test.episodes",
    f"{TRAIN} --num-threads 1000000": "num_threads",
    f"{TRAIN} --algo mcwm_plus -params imagination.rounds:1e9": "imagining",
    f"{TRAIN} --algo darc -params sim_steps:1e12": "sim_steps",
    f"{TRAIN} --algo darc -params classifier.hidden:[60000,60000]": "classifier.hidden",
    f"{TRAIN} --algo sac -params batch_size:1e10": "batch_size",
    f"{TRAIN} --algo sac -params policy_kwargs.net_arch:[1000000,1000000]": "net_arch",
    f"{TRAIN} --algo crossq -params policy_kwargs.net_arch.qf:[30000,30000]": "weights, and the limit",
    f"{TRAIN} --algo tqc -params policy_kwargs.n_quantiles:9000": "n_quantiles",
}
UNDER_A_CAP = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (6 * 10**9, 6 * 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (180, 180))
from mcwm_agents.zoo.cli import main
said = {}
for command in json.load(sys.stdin):
    with contextlib.redirect_stderr(io.StringIO()) as text:
        said[command] = main(command.split()), text.getvalue()
print(json.dumps(said))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
@pytest.mark.slow
def test_under_a_cap_on_memory_and_time_each_gets_one_line_and_no_folder():
    for name, text in FILES.items():
        Path(name).write_text(text)
    printed = subprocess.check_output(
        [sys.executable, "-c", UNDER_A_CAP],
        input=json.dumps(list(REFUSED)),
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        text=True,
    )
    for command, (status, error) in json.loads(printed).items():
        assert (status, error.count("\n")) == (2, 1) and REFUSED[command] in error, (command, error)
    assert {path.name for path in Path().iterdir()} == FILES.keys()


def test_what_users_really_bring_is_within_the_limits(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 16 * 10**9)
    # On Humanoid: CrossQ's critics, FastTD3's batch, and EDAC's 500 critics.
    for hidden, members, batch in (
        ((2048, 2048), 2, 256),
        ((1024, 512, 256), 2, 32_768),
        ((256,) * 3, 500, 256),
    ):
        assert memory.require_network("a network", (365, *hidden, 1), members, batch) is None
    shared = "a: &a {x: [1, 2]}\n" + "".join(f"b{n}: {{<<: *a, y: {n}}}\n" for n in range(500))
    assert load_yaml(shared, "a file")["b499"] == {"x": [1, 2], "y": 499}


def test_a_world_model_has_the_same_limits():
    with pytest.raises(InputError, match="weights, and the limit"):
        RoutedWorldModel(ensemble={"hidden": [30_000] * 2}).fit(logged(Slider(), 50), logged(Slider(), 50))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (gym.spaces.Box(1, 1, (3,)), "a single action"),
        (gym.spaces.Box(-1, 1, (0,)), "is empty"),
        (gym.spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)), "bounded"),
    ],
)
def test_an_action_space_that_leaves_nothing_to_learn_is_refused(space, message):
    env = Slider()
    env.action_space = space
    with pytest.raises(InputError, match=message):
        tiny_sac(env)


@pytest.mark.parametrize(
    ("typed", "choices", "hint"),
    [
        ("mcmw", ALGORITHMS, "mcwm"),
        ("SAC", ALGORITHMS, "sac"),
        ("mcwm-plus", ALGORITHMS, "mcwm_plus"),
        ("ppo", ALGORITHMS, None),
        ("td3", ALGORITHMS, None),
        ("finetune_ppo", ALGORITHMS, None),
        ("AntBroken-v5", SUITE, "MCWM/AntBroken-v5"),
        ("MCWM/Hopper-v4", ["Hopper-v4", *SUITE], "MCWM/Hopper-v5"),
        ("MCWM/Humanoid-v5", SUITE, None),
        ("ensemble.dropout", ["ensemble.epochs", "ensemble.hidden"], None),
        ("n_steps", ["sim_steps"], None),
    ],
)
def test_a_hint_is_a_real_near_miss(typed, choices, hint):
    assert near_miss(typed, choices) == hint
