"""MCWMPlus as a whole: its budget, what it carries over from the simulator, and that it learns."""

import csv
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from runs import TOY, WALKER, results, summary, train
from toys import (
    HORIZON,
    Recorder,
    Slider,
    logged,
    same,
    saved,
    slider_simulator,
    tiny_mcwm,
    tiny_plus,
    unscaled,
    whole_state,
    world_of,
)

from mcwm_agents import MCWMPlus, Rules
from mcwm_agents.errors import InputError, TrainingError
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.zoo.cli import main

pytestmark = pytest.mark.usefixtures("scratch_folder")
LEARNER = {
    "sim_steps": 700,
    "sim_random_steps": 200,
    "initial_steps": 100,
    "batch_size": 64,
    "learning_rate": 3e-3,
    "gamma": 0.8,
    "tau": 0.05,
    "gradient_steps": 1,
    "policy_kwargs": {"net_arch": [32, 32]},
    "ensemble": {"hidden": [32, 32], "learning_rate": 1e-2, "first_steps": 150, "refit_steps": 30},
    "refit": {"every": 100},
    "imagination": {"rows": 300},
    "validation": None,
    "violation_budget": None,
}


def score(model, env):
    return evaluate(model.policy.act, env, range(20))


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    path = tmp_path_factory.mktemp("plus") / "slider"
    tiny_plus(**LEARNER).pretrain().save(path)
    return path


@pytest.mark.parametrize("drift", [1.5, pytest.param(-0.2, marks=pytest.mark.slow)])
def test_one_pretraining_adapts_to_the_optimum_of_each_target(pretrained, drift):
    model = tiny_plus(Slider(drift), pretrained=pretrained, **LEARNER)
    assert score(model, slider_simulator())["return_mean"] > 0.95 * HORIZON
    assert score(model, Slider(drift))["return_mean"] < 0.65 * HORIZON
    assert score(model.learn(900), Slider(drift))["return_mean"] > 0.97 * HORIZON
    assert not model.diagnostics()["simulator"]["guard"]["misleads"]
    assert model.access == {"target_train": 900, "target_validation": 0, "simulator": 700}


def reversed_slider():
    return gym.wrappers.TransformAction(Slider(), lambda action: 2 - action, Slider().action_space)


def test_a_misleading_simulators_policy_is_dropped(pretrained):
    guarded, unguarded = (
        tiny_plus(reversed_slider, pretrained=pretrained, **LEARNER | guard | {"initial_steps": 400}).learn(
            410
        )
        for guard in ({}, {"guard": None})
    )
    assert guarded.diagnostics()["simulator"]["guard"]["misleads"]
    assert score(guarded, slider_simulator())["return_mean"] < 0.8 * HORIZON
    assert score(unguarded, slider_simulator())["return_mean"] > 0.9 * HORIZON


@pytest.mark.slow
def test_it_still_learns_after_dropping_one(pretrained):
    model = tiny_plus(reversed_slider, pretrained=pretrained, **LEARNER | {"initial_steps": 400})
    assert model.learn(1200).diagnostics()["simulator"]["guard"]["misleads"]
    assert score(model, reversed_slider())["return_mean"] > 0.95 * HORIZON


class Tempting(Slider):
    """The further right, the more it pays. Beyond 0.5 is a violation."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 2 + obs[0], *rest


@pytest.mark.slow
def test_the_budget_decides_how_often_a_tempting_limit_is_broken():
    settings = LEARNER | {
        "rules": Rules(violation=lambda obs: obs[:, 0] > 0.5),
        "violation_cost": {"initial": 0.1, "rate": 0.02},
    }
    file = saved(tiny_plus(Tempting, sim_env=Tempting(), **settings).pretrain())
    strict, lax = (
        MCWMPlus.load(file, Tempting, violation_budget=budget, rules=settings["rules"]).learn(600)
        for budget in (0, HORIZON)
    )
    assert score(strict, Tempting())["violations_mean"] < 1
    assert score(lax, Tempting())["violations_mean"] > 0.9 * HORIZON
    assert lax.diagnostics()["violation_cost"] == pytest.approx(0.1)


def test_the_steps_are_those_of_the_budget_and_the_simulators_come_first():
    target, simulator = Slider(), slider_simulator()
    model = tiny_plus(target, sim_env=simulator, validation=None, sim_steps=95)
    log = Recorder(model)
    model.pretrain().pretrain()
    assert (len(simulator.history), len(target.history), target.seeds) == (95, 0, [])
    model.learn(80).learn(10)
    assert (len(simulator.history), len(target.history)) == (95, 90)
    assert list(log.series("simulator/return_mean")) == [-80, -60, -40, -20, 0]
    assert log.series("simulator/return_mean")[0] == pytest.approx(
        sum(row[2] for row in simulator.history[:90]) / 9
    )
    np.testing.assert_allclose(
        model.replay_buffer.rewards[:90, 0], [row[2] for row in target.history], atol=1e-6
    )


def test_the_pretrained_policy_takes_the_initial_steps():
    target = Slider()
    model = tiny_plus(target, validation=None).pretrain()
    model.actor.net.layers[-1][1].data[0, 0] = torch.tensor([50.0, -20.0])
    model.learn(70)
    assert {action for _, action, _, _ in target.history} == {3}


def test_target_updates_mix_target_rows_with_imagined_ones_and_charge_violations():
    model, batches = (
        tiny_plus(
            imagination={"share": 0.25},
            violation_cost={"initial": 3, "rate": 0},
            learner={"reward_scale_rate": 1},
        ).pretrain(),
        [],
    )
    model._step_learner = lambda batch, _: batches.append(unscaled(model, batch))
    model.learn(75)
    for batch in batches:
        x = (batch.obs[:, 0] + batch.action[:, 0] - 1.5).clamp(-2, 2)
        assert ((batch.next_obs[:, 0] - x).abs() < 1e-5).tolist() == [True] * 12 + [False] * 4
    batch = batches[0]
    expected = batch.reward / batch.reward.square().mean().sqrt() - 3 * (batch.next_obs[:, 0] > 0.5) * (
        torch.arange(16) < 12
    )
    torch.testing.assert_close(model._learner.training_reward(batch), expected)


def test_only_the_last_rounds_of_imagined_rows_are_kept():
    for rounds in (1, 3):
        assert (
            len(tiny_plus(imagination={"rounds": rounds}).learn(160)._world.imagination.rows) == 25 * rounds
        )


def test_termination_is_by_the_rule_if_there_is_one_and_else_learned():
    env = partial(Slider, ends_beyond=1.0)
    rules = Rules(terminated=lambda obs: np.abs(obs[:, 0]) > 1)
    ruled, learned = (tiny_plus(env, sim_env=env, rules=given).learn(120) for given in (rules, None))
    rows = unscaled(ruled, world_of(ruled).imagination.rows)
    assert torch.equal(rows.terminated.bool(), rows.next_obs[:, 0].abs() > 1)
    assert (bool(world_of(ruled).termination.fitted), bool(world_of(learned).termination.fitted)) == (
        False,
        True,
    )


def test_training_on_a_slow_rewards_change_leaves_the_stored_and_reported_rewards_physical():
    always = {"min_unexplained": 0, "min_correlation": 0}
    target = gym.wrappers.RecordEpisodeStatistics(gym.make("MCWM/AntBroken-v5", max_episode_steps=60))
    model = tiny_plus(
        target, sim_env="MCWM/AntBroken-v5", slow_reward=always, guard=None, validation=None
    ).learn(120)
    assert model.diagnostics()["slow_reward"]["active"]
    earned = sum(target.return_queue) + target.episode_returns  # The last episode may be unfinished.
    assert model.replay_buffer.rewards.sum() == pytest.approx(earned, rel=1e-4)
    assert [episode["r"] for episode in model.ep_info_buffer] == pytest.approx(
        list(target.return_queue), abs=1e-4
    )
    assert not np.isin(unscaled(model, model._draw_real(50)).reward, model.replay_buffer.rewards[:120]).any()


@pytest.mark.parametrize("layer_norm", [True, False])
def test_layer_norm_is_off_unless_the_pretrained_file_has_it(layer_norm):
    tiny_plus(policy_kwargs={"layer_norm": True} if layer_norm else {}).pretrain().save("agent")
    model = tiny_plus(pretrained="agent")
    assert model.critic.net.layer_norm is model.policy_kwargs["layer_norm"] is layer_norm
    with pytest.raises(InputError, match=f"layer_norm is {layer_norm} in agent"):
        tiny_plus(pretrained="agent", policy_kwargs={"layer_norm": not layer_norm})


def test_a_file_from_pretrain_gives_the_run_that_would_have_followed():
    whole = tiny_plus().learn(120)
    tiny_plus().pretrain().save("agent")
    for model in (tiny_plus(pretrained="agent"), MCWMPlus.load("agent", Slider)):
        assert same(*(whole_state(agent) | {"streams": None} for agent in (model.learn(120), whole)))
    assert not same(
        tiny_plus(pretrained=Path("agent.zip"), seed=1).learn(120).policy.state_dict(),
        whole.policy.state_dict(),
    )


def test_a_runs_pretrained_file_serves_another_run():
    assert train("mcwm_plus", "first") == 0
    assert train("mcwm_plus", "again", "--pretrained", "first/pretrained.zip") == 0
    assert all(
        results("again")[name] == results("first")[name] for name in ("test", "access", "route", "simulator")
    )
    assert "pretrained" in summary("again")["provenance"]["files"]
    steps = [int(row["step"]) for row in csv.DictReader(Path("first/metrics.csv").read_text().splitlines())]
    assert steps[:7] == list(range(-80, 41, 20))


@pytest.mark.parametrize("pieces", [[120], [70, 50]])
def test_the_learning_rate_falls_over_the_online_target_steps_alone(pieces):
    model = tiny_plus(learning_rate=0.01, annealing=0.8, initial_steps=40, budget=120, validation=None)
    recorder = Recorder(model)
    for steps in pieces:
        model.learn(steps, reset_num_timesteps=False)
    rates = recorder.series("train/learning_rate")
    assert [rates[step] for step in (-20, 0, 60, 80, 120)] == pytest.approx([0.01, 0.01, 0.008, 0.006, 0.002])
    for optimiser in (model._learner.actor_optimiser, model._learner.critic_optimiser):
        assert optimiser.param_groups[0]["lr"] == pytest.approx(0.002)


def test_logged_target_rows_take_the_place_of_the_initial_steps():
    model = tiny_plus(target_data=logged(Slider(), 70), validation=None).learn(30)
    assert model.access == {"target_train": 30, "target_logged": 70, "target_validation": 0, "simulator": 100}
    assert model.diagnostics()["route"]["rounds"][0]["target_rows"] == 71


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sim_steps": 30}, "includes sim_random_steps"),
        ({"sim_random_steps": 5}, r"sim_random_steps \(5\) must be 10 or more"),
        ({"initial_steps": 0}, r"initial_steps \(0\) must be 10 or more"),
        ({"sim_env": None}, "needs a simulator"),
        ({"sim_data": "rows.npz"}, "does not use sim_data"),
        ({"violation_budget": -1}, "violation_budget"),
        ({"violation_cost": {"initial": 50}}, "lowest <= initial <= highest"),
        ({"route": "tuend"}, "did you mean 'tuned'"),
        ({"termination": "rule"}, "needs a task of the suite"),
        ({"pretrained": "missing"}, "cannot read missing"),
        ({"pretrained": "a", "sim_env": Slider}, "not both"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        tiny_plus(**settings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (tiny_plus, "not saved between"),
        (lambda: tiny_plus().learn(70), "not saved between"),
        (tiny_mcwm, "saved by MCWM,"),
        (lambda: tiny_plus(WALKER).pretrain(), "observation size is 17"),
        (lambda: tiny_plus(policy_kwargs={"activation_fn": "tanh"}).pretrain(), "activation_fn is tanh"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(make, message):
    make().save("agent")
    with pytest.raises(InputError, match=message):
        tiny_plus(pretrained="agent")


def test_a_failing_simulator_is_named_before_any_target_step(capsys):
    target = Slider()
    with pytest.raises(TrainingError, match=r"simulator returned a non-finite .* step 55"):
        tiny_plus(target, sim_env=Slider(nan_at=55), validation=None).learn(100)
    assert target.history == []
    assert train("mcwm", "r", "--pretrained", "x.zip", env=TOY) == 2
    assert "pretrained" in capsys.readouterr().err


@pytest.mark.slow
def test_a_report_counts_the_third_route(capsys):
    assert train("mcwm_plus", "runs/a", "--route", "tuned") == 0
    assert train("mcwm", "runs/b") == 0
    assert main(["report", "runs", "--out", "report"]) == 0
    rows = {
        row["method"]: row
        for row in csv.DictReader(next(Path("report").rglob("*-routing.csv")).read_text().splitlines())
    }
    assert (rows["mcwm_plus, forced tuned"]["tuned"], rows["mcwm"]["tuned"]) == ("1", "0")
