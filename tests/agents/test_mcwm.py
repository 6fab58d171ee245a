"""The whole agent: its schedule, its isolation of the route, and that it learns."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from toys import (
    TINY,
    Recorder,
    Slider,
    same,
    saved,
    tiny_mcwm,
    tiny_sac,
    whole_state,
    world_of,
)

import mcwm_envs
from mcwm_agents import MCWM
from mcwm_agents.agents.mcwm import ActorRouteConfig, ViolationCostConfig
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.streams import Streams

WALKER = "MCWM/WalkerFriction-v5"


def spy(model, owner, name):
    """Records the online step and the arguments of each call."""
    calls, original = [], getattr(owner, name)

    def recorded(*args, **kwargs):
        calls.append((model._progress.online_step, *args))
        return original(*args, **kwargs)

    setattr(owner, name, recorded)
    return calls


@pytest.mark.parametrize("env", [Slider, WALKER])
def test_the_automatic_run_equals_its_selected_forced_run_and_not_the_other(env):
    runs = {}
    for route in ("auto", "direct", "residual"):
        model = tiny_mcwm(env, route=route, imagination={"rows": 200})
        log = Recorder(model)
        model.learn(110)
        runs[route] = whole_state(model), log.rows, model.diagnostics()["route"]
    selected = runs["auto"][2]["selected"]
    other = ({"direct", "residual"} - {selected}).pop()

    assert same(runs["auto"][0], runs[selected][0])
    assert runs["auto"][1] == runs[selected][1]
    assert not same(runs["auto"][0]["policy"], runs[other][0]["policy"])
    assert runs[other][2] == runs["auto"][2] | {"selected": other, "forced": True}


def test_the_schedule_of_refits_confidence_and_rollouts():
    model = tiny_mcwm(learning_starts=15, refit={"every": 20, "max_rows": 90})
    refits, rounds = spy(model, model._router, "refit"), spy(model, model._confidence, "train")
    rollouts, updates = (
        spy(model, world_of(model).imagination, "roll_out"),
        spy(model, model._learner, "update"),
    )
    model.learn(60 + 55)

    assert [(step, len(rows)) for step, rows, _ in refits] == [(20, 80), (40, 90)]
    assert [call[0] for call in rounds] == [15, 20, 40]
    assert [(call[0], len(call[1])) for call in rollouts] == [(step, 25) for step in (15, 20, 30, 40, 50)]
    assert [call[0] for call in updates] == [step for step in range(15, 56) for _ in range(2)]
    # The buffer was emptied at the refit of step 40.
    assert 25 < len(world_of(model).imagination.rows) <= 50


def test_the_cost_is_charged_when_sampling_and_stored_rewards_stay_physical():
    env = Slider()
    model = tiny_mcwm(env, eval_env=Slider, scaling=False)
    updates, log = spy(model, model._learner, "update"), Recorder(model)
    model.learn(60 + 80)

    charged = 0
    for step, batch, _ in updates[::2]:
        x = batch.next_obs[:, 0]
        cost = 10 * max(0, 2 * step / 80 - 1)
        torch.testing.assert_close(batch.reward, 1 - x**2 - cost * (x > 0.5), atol=1e-5, rtol=0)
        assert (batch.weight == 1).all()
        charged += cost > 0 and (x > 0.5).any()
    assert charged > 10
    assert all((batch.weight < 1).all() for _, batch, _ in updates[1::2])
    np.testing.assert_allclose(model.replay_buffer.rewards[:140, 0], np.array(env.history)[:, 2], atol=1e-6)
    assert log.series("train/violation_cost").items() >= {100: 0, 120: 5, 140: 10}.items()


def test_imagined_rows_follow_the_tasks_rules_and_pay_the_cost():
    model = tiny_mcwm(WALKER, termination="rule", imagination={"rows": 400})
    updates = spy(model, model._learner, "update")
    model.learn(100)
    rows = world_of(model).imagination.rows
    height, pitch = rows.next_obs[:, 0], rows.next_obs[:, 1]
    assert torch.equal(rows.violation.bool(), height > 1.25) and rows.violation.any()
    assert torch.equal(rows.terminated.bool(), (height <= 0.8) | (pitch.abs() >= 1)) and rows.terminated.any()
    assert rows.next_obs[:, 8:].abs().max() <= 10

    batch = updates[-1][1]
    stored = rows[torch.cdist(batch.next_obs.double(), rows.next_obs.double()).argmin(1)]
    assert batch.violation.any()
    assert torch.equal(batch.reward, stored.reward - 10 * stored.violation)


@pytest.mark.parametrize(("band", "imagined"), [({"min_ratio": 0}, 8), ({"min_ratio": 1e9}, 0), (None, 0)])
def test_the_actor_route_sets_the_actors_batch(band, imagined):
    model = tiny_mcwm(actor_route=band)
    updates = spy(model, model._learner, "update")
    model.learn(75)
    assert {(len(batch), int((batch.weight < 1).sum())) for _, _, batch in updates} == {(16, imagined)}


def test_with_no_imagined_row_it_is_the_backbone():
    model = tiny_mcwm(imagination={"min_weight": 0.999}, violation_cost=None, restoration=None).learn(100)
    assert model.diagnostics()["trust"]["imagined_rows"]["kept"] == 0
    assert same(model.policy.state_dict(), tiny_sac().learn(100).policy.state_dict())


def test_fresh_error_is_measured_before_the_refit_sees_the_rows():
    model = tiny_mcwm(budget=200)
    log = Recorder(model)
    model.learn(79)
    before = MCWM.load(saved(model))._router
    model.learn(1, reset_num_timesteps=False)
    fresh = model.replay_buffer.latest(20)
    rmse = (before.predict(fresh.obs, fresh.action).next_obs - fresh.next_obs).square().mean().sqrt()
    assert log.series("model/fresh_state_rmse") == {80: pytest.approx(rmse.item())}


@pytest.mark.parametrize("task", mcwm_envs.TASKS)
def test_a_task_brings_its_simulator_rules_and_names(task):
    model = MCWM("MlpPolicy", make_vec_env(task, env_kwargs={"max_episode_steps": 7}), **TINY).learn(80)
    assert (model._simulator.env.unwrapped.domain, model._target.validation.env.unwrapped.domain) == (
        "simulator",
        "target",
    )
    assert model.access["target_validation"] == 2 * 7
    assert "\ndelta_x_vel = " in model.equations()


def test_equations_are_in_the_environments_action_units():
    class Line(Slider):
        def step(self, action):
            self.x += self.drift * float(action[0])
            return np.array([self.x, 1.0]), 0.0, False, True, {}

    ensemble = {"epochs": 60, "learning_rate": 1e-2, "batch_size": 64}
    model = tiny_mcwm(lambda: Line(1.0), sim_env=Line(0.25), sim_steps=500, ensemble=ensemble)
    with pytest.raises(InputError, match="no equations"):
        model.equations()
    model.learn(70)
    scope = {"obs_0": 0.3, "obs_1": 1.0, "act_0": np.array([-1.0, 1.0, 3.0]), "sin": np.sin, "cos": np.cos}
    exec(model.equations(), scope)
    np.testing.assert_allclose(scope["delta_obs_0"], [-0.75, 0.75, 2.25], atol=0.1)


@pytest.mark.parametrize("route", ["direct", "residual"])
def test_constant_columns_leave_everything_finite(route):
    def stuck():
        env = Slider()
        env.action_space = gym.spaces.Box(np.float32([-1, 2]), np.float32([3, 2]))
        return env

    model = tiny_mcwm(stuck, sim_env=stuck, route=route).learn(100)
    facts = model.diagnostics()
    assert np.isfinite([facts["route"][key] for key in ("direct_risk", "residual_risk", "rmse_ratio")]).all()
    assert facts["trust"]["imagined_rows"]["non_finite"] == 0
    assert "nan" not in model.equations().partition("delta_obs_0")[2]
    assert model.predict(np.ones(2))[0][1] == 2


@pytest.mark.parametrize(("step", "cost"), [(1, 0), (20_000, 0), (30_000, 5), (40_000, 10), (90_000, 10)])
def test_violation_cost_ramp(step, cost):
    assert ViolationCostConfig().at(step / 40_000) == pytest.approx(cost)


def test_actor_route_band():
    assert [ActorRouteConfig().mixes(ratio) for ratio in (1.0, 1.49, 1.5, 1e9)] == [False, False, True, True]
    assert not ActorRouteConfig(max_ratio=5).mixes(6.7)


def test_calibration_rows_give_the_rmse_ratio_and_do_not_train_the_termination_head():
    model = tiny_mcwm(lambda: Slider(ends_beyond=1.0), termination_head={"min_terminal_rows": 1})
    fits = spy(model, world_of(model).termination, "refit")
    rows = model.learn(70).replay_buffer.earliest(60)
    calibration = rows[torch.randperm(60, generator=Streams(0)["split"])[54:]]
    before, after = (
        (part.predict(calibration.obs, calibration.action).next_obs - calibration.next_obs).norm()
        for part in (model._sim_model, model._router.candidates["residual"])
    )
    assert model.diagnostics()["route"]["rmse_ratio"] == pytest.approx(before / after)
    ((_, train, holdout),) = fits
    seen = Transitions.join(train, holdout).action
    assert len(seen) == 54 and not torch.isin(calibration.action, seen).any()
