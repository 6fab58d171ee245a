"""The paper's controls and the stock agents: what each does with its steps."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import SETTINGS, WALKER, summary, tiny, train
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import SAC
from toys import (
    Slider,
    generator,
    same,
    saved,
    slider_simulator,
    tiny_darc,
    tiny_mbpo,
    tiny_mcwm,
    tiny_sac,
    world_of,
)

from mcwm_agents import DARC, MBPO
from mcwm_agents.agents.domain_classifier import ClassifierConfig, DomainClassifier
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.zoo.cli import main

pytestmark = pytest.mark.usefixtures("scratch_folder")
MECHANISMS = {"confidence": None, "violation_cost": None, "actor_route": None, "predicates": False}


def test_mbpo_ends_no_imagined_step_unless_it_is_told_to():
    for settings, ends in (({}, False), ({"termination": "rule"}, True)):
        rows = world_of(tiny_mbpo(WALKER, imagination={"rows": 400}, **settings).learn(75)).imagination.rows
        assert (rows.next_obs[:, 1].abs() > 1).any() and bool(rows.terminated.any()) == ends


def test_mbpo_is_mcwm_on_the_direct_route_with_every_mechanism_off():
    imagined_actor = {"actor_route": {"min_ratio": 0, "imagined_share": 1}}
    bare = tiny_mcwm(
        WALKER, route="direct", restoration=None, termination=None, **MECHANISMS | imagined_actor
    ).learn(120)
    mbpo = tiny_mbpo(WALKER).learn(120)
    assert same(mbpo.policy.state_dict(), bare.policy.state_dict())
    assert (world_of(mbpo).imagination.rows.weight == 1).all()
    assert (mbpo.access["simulator"], mbpo.diagnostics()["route"], mbpo._n_updates) == (0, None, 2 * 51)


@pytest.mark.parametrize(("batch_size", "least"), [(16, 16), (64, 25)])
def test_the_imagined_update_waits_for_a_batch_or_a_rollout_of_rows(batch_size, least):
    model = tiny_mbpo(batch_size=batch_size).learn(75)
    for rows, updates in ((least, 2), (least - 1, 1)):
        world_of(model).imagination.keep_latest(rows)
        before = model._n_updates
        model.train(1, batch_size)
        assert model._n_updates - before == updates


def test_each_mechanism_changes_the_run_when_it_is_switched_off():
    def policy(**settings):
        always = {"route": "residual", "actor_route": {"min_ratio": 0}, "imagination": {"rows": 200}}
        return tiny_mcwm(WALKER, **always | settings).learn(110).critic.state_dict()

    full = policy()
    for name, off in (MECHANISMS | {"residual": {"weighted_refits": None}}).items():
        assert not same(policy(**{name: off}), full), name


@pytest.mark.parametrize(("noise", "shrink"), [(0.0, 1.0), (1.0, 0.5)])
def test_darcs_correction_is_the_known_log_ratio(noise, shrink):
    """s' ~ N(0.5, 1) against N(-0.5, 1) has the log-ratio s'. Unit noise doubles the variance, and halves it.

    The two domains also visit different states, which the correction must not take for dynamics.
    """
    stream = generator()

    def rows(count, visited, drift):
        obs, action, step = torch.randn(3, count, 1, generator=stream)
        return Transitions.of(obs + visited, action, torch.zeros(count), step + drift)

    classifier = DomainClassifier(1, 1, ClassifierConfig(noise=noise, learning_rate=2e-3), generator(1))
    for _ in range(1500):
        classifier.train(rows(512, 0.5, 0.5), rows(512, -0.5, -0.5))
    probe = rows(2000, 0, 0)
    correction = classifier.log_ratio(probe)
    assert (correction - shrink * probe.next_obs[:, 0]).abs().mean() < 0.08
    assert torch.equal(correction, classifier.log_ratio(probe))


def test_darc_trains_on_simulator_rows_alone_and_corrects_them_after_the_warm_up():
    target, simulator = Slider(), slider_simulator()
    model, batches = tiny_darc(target, sim_env=simulator, scaling=False), []
    model._classifier.log_ratio = lambda rows: torch.full((len(rows),), 100.0)
    model._step_learner = lambda batch, _, step=model._step_learner: (
        batches.append(batch),
        step(batch, batch),
    )
    model.actor.net.layers[-1][1].data[0, 0] = torch.tensor([50.0, -20.0])
    model.learn(80)

    assert (len(target.history), len(simulator.history), model.access["simulator"]) == (80, 80, 80)
    for env in (target, simulator):
        assert [action == 3 for _, action, _, _ in env.history] == [False] * 69 + [True] * 11
    for update, batch in enumerate(batches):
        x = (batch.obs[:, 0] + batch.action[:, 0] - 0.5).clamp(-2, 2)
        torch.testing.assert_close(batch.reward, 1 - x**2 + 100 * (update >= 5), atol=1e-4, rtol=0)
    assert len(batches) == 11


@pytest.mark.parametrize(("make", "cls"), [(tiny_darc, DARC), (tiny_mbpo, MBPO)])
def test_a_control_loads_and_goes_on(make, cls):
    model = make(budget=100).learn(85)
    loaded = cls.load(saved(model), Slider, **({"sim_env": slider_simulator} if cls is DARC else {}))
    assert loaded.diagnostics() == model.diagnostics()
    assert loaded.learn(15).access == model.learn(15).access


def test_an_argument_that_a_method_has_no_use_for_is_refused():
    for make, name in ((tiny_mbpo, "sim_env"), (tiny_sac, "sim_steps"), (tiny_darc, "sim_data")):
        with pytest.raises(InputError, match=f"does not use {name}"):
            make(**{name: 5})
    with pytest.raises(InputError, match="unknown setting 'confidence'"):
        tiny_mbpo(confidence=None)


def test_a_simulators_id_is_not_taken_for_the_target():
    model = tiny_sac("Toy/SliderSim-v0", env_is_simulator=True)
    assert model._target.validation.env is None
    assert type(model).load(saved(model), "Toy/SliderSim-v0")._target.validation.env is None


# The steps of mcwm_sysid depend on its route, and have their own tests.
@pytest.mark.parametrize("algo", [algo for algo in ALGORITHMS if algo != "mcwm_sysid"])
def test_every_method_keeps_the_protocol(algo, capsys):
    # Walker's predicates would reject most rows of so small a model, and skip updates.
    assert train(algo, "r", **({"predicates": False} if algo in ("mcwm", "residual_core") else {})) == 0
    record = summary("r")
    in_simulator, pretrains = algo in ("sim_sac", "randomized_sac"), algo in ("mcwm_plus", "finetune_sac")
    initial = 0 if in_simulator else 60
    simulator = dict.fromkeys(["mcwm", "mcwm_plus", "residual_core", "finetune_sac"], 100)
    simulator |= dict.fromkeys(["darc", "par", "vgdf", "h2o", "sim_sac", "randomized_sac"], 120)
    assert record["access"] == {
        "target_train": 0 if in_simulator else 120,
        "target_validation": sum(point["length_mean"] for point in record["validation"]),
        "target_test": sum(episode["length"] for episode in record["test"]["episodes"]),
        "simulator": (simulator | {"pooled_sac": 60 + 2 * 60}).get(algo, 0),
    }
    assert record["validation"][-1]["target_access"] == sum(
        record["access"][name] for name in ("target_train", "target_validation")
    )
    assert [point["online_step"] for point in record["validation"]] == [(120 - initial) // 2, 120 - initial]
    each_step = (
        2 if pretrains or algo in ("mcwm", "residual_core", "mbpo", "pooled_sac", "randomized_sac") else 1
    )
    assert record["updates"] == (120 - initial - 9) * each_step + 61 * pretrains
    assert (record["route"] is None) == (algo not in ("mcwm", "mcwm_plus", "residual_core"))
    assert {"rollout/ep_violations_mean", "train/critic_loss", "validation/return_mean"} < set(
        Path("r/metrics.csv").read_text().splitlines()[0].split(",")
    )
    capsys.readouterr()
    assert main(["evaluate", "r", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == record["test"]


@pytest.mark.parametrize(("algo", "cls"), [("sac", SAC), ("tqc", TQC), ("crossq", CrossQ)])
def test_a_stock_agent_is_the_librarys_own_untouched(algo, cls):
    assert train(algo, "r", env=("--env", "Toy/Slider-v0")) == 0
    plain = cls(
        "MlpPolicy", Slider(), learning_starts=69, batch_size=16, policy_kwargs={"net_arch": [16, 16]}, seed=0
    )
    assert same(cls.load("r/model.zip").policy.state_dict(), plain.learn(120).policy.state_dict())


def test_an_on_policy_algorithm_by_import_path_stops_at_the_budget():
    settings = {name: SETTINGS["sac"][name] for name in ("initial_steps", "learning_starts", "validation")}
    arguments = ["--algo", "stable_baselines3:PPO", "--env", "Toy/Slider-v0", "--run-dir", "r"]
    assert main(["train", *arguments, *tiny(settings | {"n_steps": 32, "batch_size": 32})]) == 0
    assert summary("r")["access"]["target_train"] == 120
    assert summary("r")["validation"][-1]["online_step"] == 60


@pytest.mark.parametrize(
    ("more", "settings", "message"),
    [(["--env-kwargs", "nan_at:90"], {}, "at step 90"), ([], {"learning_rate": 1e30}, "diverged at step 7")],
)
def test_a_stock_agent_stops_at_a_named_step(more, settings, message, capsys):
    assert train("sac", "r", *more, env=("--env", "Toy/Slider-v0"), **settings) == 1
    assert message in capsys.readouterr().err
    assert np.isfinite(SAC.load("r/checkpoint.zip").predict(np.ones(2))[0]).all()
