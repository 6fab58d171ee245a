import pytest

import mcwm_envs
from mcwm_agents.errors import InputError
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.zoo import cli
from mcwm_agents.zoo.run.build import build_trainer
from mcwm_agents.zoo.run.config import from_arguments

ANT = "MCWM/AntBroken-v5"


def resolve(*arguments):
    return from_arguments(cli.build_parser().parse_args(["train", *map(str, arguments)]))


def build_agent(config):
    trainer = build_trainer(config)
    return trainer.model, trainer.config


def from_file(tmp_path, content, *arguments):
    path = tmp_path / "mine.yml"
    path.write_bytes(content.encode())
    return resolve("--env", ANT, "--conf-file", path, *arguments)


@pytest.mark.parametrize("algo", ["mcwm", "mbpo", "darc", "target_sac"])
@pytest.mark.parametrize("task", mcwm_envs.TASKS)
def test_the_packaged_config_is_the_bare_constructor(algo, task):
    agent, _ = build_agent(resolve("--algo", algo, "--env", task))
    # The limit does nothing on a task that has its own, and a run spells it out.
    assert agent.config == type(agent)("MlpPolicy", task, validation={"max_steps": 10_000}).config


def test_mcwm_sysid_keeps_to_its_scarce_budget():
    agent, config = build_agent(resolve("--algo", "mcwm_sysid", "--env", ANT))
    assert (config.n_timesteps, agent.sim_steps + agent.calibration["steps"]) == (2_000, 100_000)
    assert 1_000 * agent.validation["episodes"] * agent.validation["checkpoints"] == 2_000


@pytest.mark.parametrize("algo", sorted(ALGORITHMS.keys() - {"mcwm_sysid", "randomized_sac", "h2o"}))
def test_every_method_has_the_papers_budget_and_a_quick_one_that_learns(algo):
    full, quick = (build_agent(resolve("--algo", algo, "--env", ANT, *flag))[1] for flag in ([], ["--quick"]))
    assert (full.n_timesteps, full.test.seeds) == (50_000, range(20_000, 20_020))
    starts = dict.fromkeys(["mcwm_plus", "finetune_sac", "pooled_sac"], (1_000, 0))
    starts |= {"par": (500, 0), "vgdf": (500, 0), "sim_sac": (0, 2_000)}
    own = full.hyperparams["initial_steps"], full.hyperparams["learning_starts"]
    assert own == starts.get(algo, (10_000, 2_000))
    assert (full.hyperparams.get("sim_steps") or 0) <= 50_000
    assert (
        quick.hyperparams["initial_steps"] + quick.hyperparams["learning_starts"] + 1_000 < quick.n_timesteps
    )
    assert build_agent(full)[1] == full


def test_the_residual_core_is_mcwm_less_four_mechanisms():
    full, core = (
        build_agent(resolve("--algo", a, "--env", ANT))[1].hyperparams for a in ("mcwm", "residual_core")
    )
    changed = {name: value for name, value in core.items() if value != full[name]}
    assert changed == {"route": "residual", "violation_cost": None, "actor_route": None, "restoration": None}


def test_later_layers_win(tmp_path):
    content = f"""
default: {{gamma: 0.1, tau: 0.1, batch_size: 10, n_timesteps: 11, ensemble: {{members: 3}}}}
{ANT}: {{tau: 0.2, batch_size: 20}}
MCWM/WalkerFriction-v5: {{gamma: 0.7}}
"""
    config = from_file(tmp_path, content, "--hyperparams", "batch_size:30", "ensemble.epochs:2", "-n", "5e4")
    expected = {"gamma": 0.1, "tau": 0.2, "batch_size": 30, "ensemble": {"members": 3, "epochs": 2}}
    assert config.hyperparams.items() >= (expected | {"initial_steps": 10_000}).items()
    assert config.n_timesteps == 50_000


@pytest.mark.parametrize(
    "content",
    [
        "default:\n  learning_rate: 5e-4\n  sim_steps: 2e4\n",
        "default:\n  learning_rate: 0.0005\n  sim_steps: 20_000\n",
        "\ufeffdefault:\r\n  learning_rate: 5.0e-4\r\n  sim_steps: 20000\r\n",
        "default:\n  learning_rate: !!float 5e-4\n  sim_steps: !!float 2e4\n",
    ],
)
def test_numbers_and_line_ends_as_people_type_them(tmp_path, content):
    agent, _ = build_agent(from_file(tmp_path, content))
    assert (agent.learning_rate, agent.sim_steps) == (0.0005, 20_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("default:\n  gamma: 0.9\n  gamma: 0.8\n", 'line 3: found duplicate key "gamma"'),
        ("gamma: 0.9\n", "put 'gamma' under 'default:'"),
        ("defualt: {gamma: 0.9}\n", "did you mean 'default'"),
        ("- 1\n", "must hold a YAML mapping"),
        ("default: !!python/object/apply:os.getpid []\n", "could not determine a constructor"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, content)


@pytest.mark.parametrize("off", ["null", "None"])
def test_a_section_can_be_switched_off(off):
    agent, _ = build_agent(resolve("--env", ANT, "--quick", "--hyperparams", f"confidence:{off}"))
    assert agent._confidence is None


@pytest.mark.parametrize("arguments", [["--sim-env", ANT], ["--sim-env-kwargs", "reset_noise_scale:0"]])
def test_a_task_used_as_the_simulator_is_its_simulator_twin(arguments):
    agent, _ = build_agent(resolve("--env", ANT, *arguments))
    assert (agent._simulator.env.unwrapped.domain, agent.env.get_attr("domain")) == ("simulator", ["target"])
