"""Each baseline's own mechanism against a known answer, and that it learns a toy pair."""

import csv
import math
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from runs import crashed, results, summary, train
from scipy import special, stats
from toys import (
    HORIZON,
    Slider,
    dataset,
    generator,
    logged,
    same,
    saved,
    slider_simulator,
    tiny_darc,
    tiny_finetune,
    tiny_h2o,
    tiny_par,
    tiny_plus,
    tiny_pooled,
    tiny_randomized,
    tiny_sac,
    tiny_vgdf,
    unscaled,
)

from mcwm_agents import FinetuneSAC, MCWMPlus, PooledSAC, RandomizedSAC
from mcwm_agents.agents.h2o import GapWeighted
from mcwm_agents.agents.interleaving import Interleaving
from mcwm_agents.agents.par import Encoder, EncoderConfig, Representation
from mcwm_agents.agents.randomized_sac import RANGES
from mcwm_agents.agents.tuned_sac import TunedConfig
from mcwm_agents.agents.vgdf import likeliest
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.zoo.cli import main

WALKER = "MCWM/WalkerFriction-v5"
LEARNER = {"initial_steps": 150, "batch_size": 64, "learning_rate": 3e-3, "gamma": 0.5, "tau": 0.05}
LEARNER |= {"policy_kwargs": {"net_arch": [32, 32]}, "log_every": 1000, "validation": None}


def score(model, env=Slider):
    """As a share of the best possible return. The simulator's best policy earns 0 in the target."""
    return evaluate(model.policy.act, env(), range(20))["return_mean"] / HORIZON


def batches(model):
    """Collects what the critics are given."""
    seen, update = [], model._learner.update
    model._learner.update = lambda batch, *more: seen.append(batch) or update(batch, *more)
    return seen


def drifts(model, batch):
    """Each row's drift, which is 1.5 in the target and 0.5 in the simulator. NaN where a wall hides it."""
    rows = unscaled(model, Transitions(*list(vars(batch).values())[:7]))
    drift = rows.obs[:, 0] + rows.action[:, 0] - rows.next_obs[:, 0]
    return drift.where(rows.next_obs[:, 0].abs() < 1.999, torch.nan).numpy().round(2)


@pytest.mark.parametrize("cls", [FinetuneSAC, PooledSAC, RandomizedSAC])
def test_the_simple_baselines_have_the_learner_of_mcwm_plus(cls):
    shared = TunedConfig.model_fields.keys() - {"initial_steps", "learning_starts"}
    assert cls.config_class().model_dump(include=shared) == MCWMPlus.config_class().model_dump(include=shared)
    assert issubclass(MCWMPlus._learner_class, cls._learner_class)


# Fine-tuning, and the zero-shot score.


def test_fine_tuning_learns_the_simulator_and_then_the_target_from_target_rows_alone(tmp_path):
    target, settings = Slider(), LEARNER | {"sim_steps": 700, "sim_random_steps": 200, "gradient_steps": 1}
    model = tiny_finetune(target, **settings).pretrain()
    assert (
        model.access == {"target_train": 0, "target_validation": 0, "simulator": 700} and not target.history
    )
    assert score(model, slider_simulator) > 0.9 and score(model) < 0.3
    seen = batches(model)
    assert score(model.learn(900)) > 0.95
    assert set(drifts(model, seen[0])[~np.isnan(drifts(model, seen[0]))]) == {1.5}
    with pytest.raises(InputError, match="has no simulator phase"):
        tiny_sac().pretrain()


def test_a_pretrained_file_gives_the_same_run(tmp_path):
    model = tiny_finetune().pretrain()
    model.save(tmp_path / "file")
    other = tiny_finetune(pretrained=tmp_path / "file")
    assert same(other.learn(90).policy.state_dict(), model.learn(90).policy.state_dict())


@pytest.mark.parametrize("make", [tiny_finetune, tiny_plus])
def test_the_zero_shot_score_is_validation_access_and_changes_nothing_else(make):
    expected = evaluate(make().pretrain().policy.act, Slider(), [10_000])["return_mean"]
    plain, asked = make().learn(80), make(zero_shot=True).learn(80)
    assert "zero_shot" not in plain.diagnostics()
    assert asked.diagnostics()["zero_shot"]["return_mean"] == expected
    assert asked.access == plain.access | {"target_validation": plain.access["target_validation"] + HORIZON}
    assert same(asked.policy.state_dict(), plain.policy.state_dict())
    assert type(asked).load(saved(asked)).diagnostics()["zero_shot"] == asked.diagnostics()["zero_shot"]


class GoodAtFirst(Slider):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + 100 * (len(self.history) <= HORIZON), *rest


def test_the_zero_shot_policy_is_never_restored_and_needs_validation():
    facts = (
        tiny_finetune(zero_shot=True, eval_env=GoodAtFirst(), restoration={"min_gain": 5})
        .learn(80)
        .diagnostics()
    )
    assert facts["zero_shot"]["return_mean"] > 900 and facts["restored_from"] is None
    assert [point["online_step"] for point in facts["validation"]] == [10, 20]
    with pytest.raises(InputError, match="zero_shot plays a validation round"):
        tiny_finetune(Slider(), zero_shot=True)


# Interleaved simulator steps.


@pytest.mark.parametrize("make", [tiny_darc, tiny_pooled, tiny_par, tiny_vgdf, tiny_h2o])
def test_the_ratio_sets_the_simulators_steps_and_the_updates(make):
    simulator = slider_simulator()
    model = make(sim_env=simulator, sim_ratio=3, sim_steps=25, learning_starts=0).learn(70)
    assert model.access["simulator"] == len(simulator.history) == 25 + 3 * 10
    assert model.diagnostics()["updates"] == model._progress.planned_updates == 3 * 10


def test_noise_is_added_to_the_simulators_actions_alone():
    target, simulator = Slider(), slider_simulator()
    model = tiny_pooled(target, sim_env=simulator, sim_action_noise=0.2, sim_ratio=30, validation=None)
    model.policy.unit_action = lambda *args: np.zeros(1, np.float32)
    model._update = lambda real: None
    model.learn(90)
    # The action range is twice as wide as [-1, 1].
    assert np.std([step[1] for step in simulator.history[-600:]]) == pytest.approx(0.4, rel=0.1)
    assert {step[1] for step in target.history[70:]} == {1.0}


def test_a_pooled_batch_is_half_of_each_domain_with_no_weight():
    model = tiny_pooled()
    seen = batches(model)
    model.learn(80)
    found = np.array([drifts(model, batch) for batch in seen])
    assert np.nanmin(found[:, :8]) == 1.5 and np.nanmax(found[:, 8:]) == 0.5
    assert all((batch.weight == 1).all() for batch in seen)


def test_pooling_learns_the_mean_of_the_two_domains():
    model = tiny_pooled(**LEARNER | {"sim_ratio": 1}).learn(900)
    # The best action for a drift d is d − x.
    assert model.policy.act(np.array([0.0, 1.0]))[0] == pytest.approx(1.0, abs=0.25)


# Domain randomisation.


class RandomDrift(Slider):
    def reset(self, **kwargs):
        start = super().reset(**kwargs)
        self.drift = self.np_random.uniform(1.2, 1.8)
        return start


def test_randomisation_learns_the_centre_of_its_range_with_no_target_training_step():
    settings = LEARNER | {"initial_steps": 0, "learning_starts": 200, "gradient_steps": 1}
    target = Slider()
    model = tiny_randomized(RandomDrift, eval_env=target, **settings | {"validation": {}}).learn(900)
    assert score(model) > 0.93
    assert model.access == {"target_train": 0, "target_validation": len(target.history), "simulator": 900}


def test_the_suites_simulator_is_randomised_around_itself_and_the_target_is_not():
    model = tiny_randomized(WALKER)
    env, own = model.get_env().envs[0], gym.make(WALKER, domain="simulator").unwrapped.model
    draws = []
    for seed in range(30):
        env.reset(seed=seed)
        draws.append(env.unwrapped.model.geom_friction[0, 0] / own.geom_friction[0, 0])
    assert 0.5 <= min(draws) < 0.7 and 1.3 < max(draws) <= 1.5
    assert env.reset()[1]["randomized"].keys() == RANGES.keys()
    validation = model._target.validation.env
    assert validation.unwrapped.domain == "target" and "randomized" not in validation.reset()[1]


def test_the_users_own_ranges_stand_and_the_users_env_is_left_as_it_was():
    own = gym.make(WALKER, domain="simulator", randomize={"mass": [1, 2]})
    model = tiny_randomized(own, self_randomizing=False)
    assert model.get_env().envs[0].unwrapped is own.unwrapped
    plain = gym.make(WALKER, domain="simulator")
    assert "randomized" in tiny_randomized(plain, self_randomizing=False).get_env().envs[0].reset()[1]
    assert "randomized" not in plain.reset()[1]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Slider, "self_randomizing=True"),
        (partial(gym.make, WALKER), "this is a target"),
        (
            lambda: gym.wrappers.ClipReward(gym.make(WALKER, domain="simulator"), 0, 1),
            "ClipReward may change",
        ),
    ],
)
def test_a_simulator_that_cannot_be_randomised_is_refused(env, message):
    with pytest.raises(InputError, match=message):
        tiny_randomized(env, self_randomizing=False)


def test_the_other_agents_way_to_name_a_simulator_is_refused():
    with pytest.raises(InputError, match="pass the simulator there"):
        tiny_randomized(Slider, sim_env=slider_simulator)


# PAR.


def test_the_mismatch_grows_with_the_distance_from_the_targets_dynamics():
    def rows(shift, count, seed):
        return dataset(lambda obs, action: (0.5 * obs + 0.3 * action + shift, obs[:, 0]), count, seed)

    config = EncoderConfig(hidden=(32,), features=16)
    representation = Representation(Encoder(2, 1, config, generator()), config)
    for step in range(300):
        representation.learn(rows(0, 64, step), 3e-3)
        representation.follow(0.1)
    own, near, far = (representation.slow.mismatch(rows(shift, 500, 999)).mean() for shift in (0, 0.3, 0.9))
    assert 3 * own < near < far / 3
    assert representation.slow.code(torch.randn(5, 2)).abs().mean(-1).tolist() == pytest.approx([1] * 5)


def test_par_charges_simulator_rows_alone_and_spreads_its_encoders_steps():
    model = tiny_par(penalty=2.0, scaling=False, learning_starts=0, encoder={"steps": 10})
    model._representation.slow.mismatch = lambda rows: torch.full((len(rows),), 3.0)
    seen = batches(model)
    model.learn(100)
    charged = 1 - seen[-1].next_obs[:, 0] ** 2 - seen[-1].reward
    assert charged.tolist() == pytest.approx([0] * 8 + [6] * 8, abs=1e-5)
    assert {state["step"].item() for state in model._representation.optimiser.state.values()} == {10}


def test_the_actor_of_the_published_methods_takes_the_lower_critic():
    model = tiny_par().learn(75)
    batch, noise = model._draw_real(16), torch.randn(16, 1, generator=generator())
    action, log_prob = model.actor.sample(batch.obs, noise)
    expected = (0.2 * log_prob - model.critic(batch.obs, action).amin(0)).mean()
    assert model._learner.actor_loss(batch, noise)[0].item() == pytest.approx(expected.item(), abs=1e-6)


# VGDF.


def test_the_rows_with_the_highest_density_are_kept():
    own, modelled = torch.randn(40, generator=generator(1)), torch.randn(7, 40, generator=generator(2))
    density = stats.norm.pdf(own, modelled.mean(0), modelled.std(0))
    assert set(likeliest(own, modelled, 0.25).nonzero()[:, 0].tolist()) == set(np.argsort(-density)[:10])


def test_vgdf_keeps_a_quarter_of_the_simulators_rows_after_its_warm_up():
    model = tiny_vgdf(learning_starts=0)
    seen = batches(model)
    model.learn(100)
    kept = [(batch.weight[:8].sum().item(), batch.weight[8:].sum().item()) for batch in seen]
    assert kept == [(8, 8)] * 4 + [(8, 2)] * 36


def test_the_optimistic_actor_acts_in_the_simulator_and_not_in_the_target():
    target, simulator = Slider(), slider_simulator()
    model = tiny_vgdf(target, sim_env=simulator, validation=None)
    model._optimist.net.layers[-1][1].data[:] = torch.tensor([50.0, -50.0])
    model.learn(80)
    assert {step[1] for step in simulator.history[-10:]} == {3.0}
    assert max(step[1] for step in target.history[-10:]) < 3


# H2O.


def test_h2os_loss_is_the_weighted_error_plus_the_gap_weighted_value():
    model = tiny_h2o(conservatism=3.0).learn(75)
    rows, target = replace(model._draw_real(4), weight=torch.tensor([1, 1, 0.5, 0.1])), torch.arange(4.0)
    batch = GapWeighted(**vars(rows), gap_share=torch.tensor([0, 0, 0.25, 0.75]))
    q = model.critic(rows.obs, rows.action).detach().numpy()
    errors = rows.weight.numpy() * (q - target.numpy()) ** 2
    values = special.logsumexp(q[:, 2:], axis=1, b=[0.25, 0.75]) - q[:, :2].mean(1)
    authors = errors[:, :2].mean(1) + errors[:, 2:].mean(1) + 3 * values
    assert 2 * model._learner.critic_loss(batch, target).item() == pytest.approx(authors.mean(), rel=1e-5)
    backups = (model._learner.critic_target(rows, rows.reward, rows.action, target * k) for k in (0, 9))
    assert torch.equal(*backups)


def test_h2o_is_pessimistic_where_steps_look_simulated_as_its_authors_are():
    model = tiny_h2o().learn(75)
    steps = model._draw_real(3)
    model._classifier.log_ratio = lambda rows: torch.tensor([-2.0, 1.0, -30.0]).repeat(len(rows) // 3)
    weight, gap = model._judged(steps, torch.ones(2))
    assert weight.tolist() == pytest.approx([math.exp(-2), 1, 1e-5])
    assert gap.tolist() == pytest.approx([2, 0, 10])


class Lure(Slider):
    """The reward is the next state, which is the action. In the target, an action above 1 fails."""

    def __init__(self, real):
        super().__init__()
        self.real = real

    def step(self, action):
        x = -1.0 if self.real and action[0] > 1 else float(action[0])
        return np.array([x, 1.0]), x + 2 * (x > 1), True, False, {}


@pytest.mark.parametrize(
    ("make", "settings", "avoids"),
    [
        (tiny_pooled, {"sim_ratio": 1}, False),
        (tiny_par, {"penalty": 10.0, "encoder": {"steps": 5_000, "learning_rate": 3e-3, "tau": 0.1}}, True),
        (tiny_vgdf, {"ensemble": {"hidden": [32, 32], "first_steps": 300, "learning_rate": 1e-2}}, True),
        (tiny_h2o, {"classifier": {"learning_rate": 1e-2}, "offline_steps": 500}, True),
    ],
)
def test_the_published_methods_learn_to_avoid_what_lures_pooled_sac(make, settings, avoids):
    logs = {"target_data": logged(Lure(True), 300)} if make is tiny_h2o else {}
    model = make(Lure(True), sim_env=Lure(False), ent_coef=0.02, **LEARNER | settings | logs)
    action = model.learn(0 if logs else 650).policy.act(np.array([0.0, 1.0]))[0]
    assert (0.3 < action < 1) if avoids else action > 2


# In a run.


def test_h2o_needs_logs_takes_no_target_step_and_resumes_exactly(scratch_folder, capsys):
    assert main(["train", "--algo", "h2o", "--env", WALKER]) == 2
    assert "pass logged ones with --target-data" in capsys.readouterr().err

    np.savez("log.npz", **logged(gym.make(WALKER), 100))
    logs, settings = (
        ("--target-data", "log.npz"),
        {"offline_steps": 70, "log_every": 25, "sim_ratio": 2, "steps": 0},
    )
    assert train("h2o", "whole", *logs, checkpoint_seconds=0, **settings) == 0
    access = summary("whole")["access"]
    assert (access["target_train"], access["target_logged"], access["simulator"]) == (0, 100, 100 + 2 * 70)
    rows = csv.DictReader((scratch_folder / "whole/metrics.csv").read_text().splitlines())
    assert [row["step"] for row in rows if row["h2o/simulator_weight"]] == ["25", "50", "70"]
    crashed(Interleaving, "step", 50, "h2o", "broken", *logs, checkpoint_seconds=0, **settings)
    assert main(["train", "--resume", "--run-dir", "broken"]) == 0
    assert "exactly." in capsys.readouterr().out and results("broken") == results("whole")
