"""The step protocol, and what SB3's users expect of an algorithm."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.sac.policies import SACPolicy
from toys import (
    HORIZON,
    Recorder,
    Slider,
    every_agent,
    generator,
    same,
    stored,
    tiny_mcwm,
    tiny_sac,
    whole_state,
)

from mcwm_agents import MCWM, EnsembleSAC
from mcwm_agents.errors import InputError, TrainingError


class EachStep(BaseCallback):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self.model) is not False


def test_a_bare_constructor_has_the_papers_values():
    model = MCWM("MlpPolicy", "MCWM/AntBroken-v5")
    assert isinstance(model, EnsembleSAC) and isinstance(model, OffPolicyAlgorithm)
    assert (model.initial_steps, model.sim_steps, model.learning_starts) == (10_000, 50_000, 2_000)
    assert (model.learning_rate, model.batch_size, model.gamma, model.tau) == (3e-4, 256, 0.99, 0.005)

    def shapes(net):
        return [tuple(weight.shape) for weight, _ in net.layers]

    assert shapes(model.actor.net) == [(1, 27, 256), *[(1, 256, 256)] * 3, (1, 256, 16)]
    assert shapes(model.critic.net) == [(3, 35, 256), *[(3, 256, 256)] * 2, (3, 256, 1)]
    assert shapes(model._router.candidates["direct"].net) == [
        (5, 35, 200),
        *[(5, 200, 200)] * 2,
        (5, 200, 56),
    ]
    assert model._learner.target_entropy == -8


@pytest.mark.parametrize("initial_steps", [0, 30])
def test_the_policy_acts_and_learns_from_online_step_learning_starts(initial_steps):
    env = Slider()
    model = tiny_sac(env, initial_steps=initial_steps)
    # A policy that always plays its upper bound.
    model.actor.net.layers[-1][1].data[0, 0] = torch.tensor([50.0, -20.0])
    model.learn(initial_steps + 15)
    assert [action == 3 for _, action, _, _ in env.history] == [False] * (initial_steps + 9) + [True] * 6
    assert model._n_updates == 6


@pytest.mark.parametrize("reset", [True, False])
def test_a_second_learn_has_no_second_random_phase(reset):
    model = tiny_sac().learn(70)
    model.learn(15, reset_num_timesteps=reset)
    assert model._n_updates == 16
    assert (model.num_timesteps, model.access["target_train"]) == (15 if reset else 85, 85)


def test_train_freq_and_gradient_steps_keep_their_meaning():
    assert tiny_sac(gradient_steps=3).learn(80)._n_updates == 11 * 3
    assert tiny_sac(train_freq=(4, "step"), gradient_steps=-1).learn(80)._n_updates == 3 * 4


@every_agent
def test_callbacks_and_the_progress_bar_see_every_step(make, capsys):
    seen = []
    make().learn(90, EachStep(lambda model: seen.append(model.num_timesteps)), progress_bar=True)
    assert seen == list(range(1, 91))
    assert "90/90" in capsys.readouterr().out


@every_agent
@pytest.mark.parametrize("stop_at", [25, 60, 75])
def test_a_callback_can_stop_training_and_no_step_is_lost(make, stop_at):
    env = Slider()
    model = make(env, eval_env=Slider)
    model.learn(100, EachStep(lambda model: model.num_timesteps != stop_at))
    counted_as = "simulator" if model.config.trains_in_simulator else "target_train"
    assert model.access[counted_as] == len(env.history) == stop_at
    model.learn(100 - stop_at, reset_num_timesteps=False)
    rows = stored(model, 100)
    columns = torch.stack([rows.obs[:, 0], rows.action[:, 0], rows.reward, rows.next_obs[:, 0]], dim=1)
    np.testing.assert_allclose(columns, env.history, atol=1e-6)


def test_sb3s_own_callbacks_and_helpers_work_from_the_first_step(tmp_path):
    evaluation = EvalCallback(Monitor(Slider()), eval_freq=30, best_model_save_path=tmp_path, verbose=0)
    model = tiny_mcwm().learn(90, [evaluation, CheckpointCallback(30, tmp_path)])
    assert [MCWM.load(tmp_path / f"rl_model_{n}_steps").num_timesteps for n in (30, 60, 90)] == [30, 60, 90]
    assert MCWM.load(tmp_path / "best_model").num_timesteps in (30, 60, 90)
    assert evaluate_policy(model, Monitor(Slider()), 2, return_episode_rewards=True)[1] == [HORIZON] * 2


def test_replay_holds_unit_actions_and_bootstraps_through_a_time_limit():
    env = Slider(horizon=5, ends_beyond=1.9)
    model = tiny_sac(env).learn(200)
    _, actions, _, after = np.array(env.history).T
    np.testing.assert_allclose(model.replay_buffer.actions[:200, 0, 0], (actions - 1) / 2, atol=1e-6)
    assert actions.min() < -0.9 and actions.max() > 2.9

    rows = stored(model, 200)
    np.testing.assert_allclose(rows.next_obs[:, 0], after, atol=1e-6)
    np.testing.assert_array_equal(rows.terminated, np.abs(after) > 1.9)
    np.testing.assert_array_equal(rows.violation, after > 0.5)
    assert model.replay_buffer.dones.sum() > rows.terminated.sum() > 0


def test_a_full_replay_keeps_the_newest_rows_in_order():
    env = Slider()
    replay = tiny_sac(env, buffer_size=32, scaling=False).learn(75).replay_buffer
    rewards = [reward for _, _, reward, _ in env.history]
    np.testing.assert_allclose(replay.latest(99).reward, rewards[-32:], atol=1e-6)
    np.testing.assert_allclose(replay.earliest(3).reward, rewards[-32:-29], atol=1e-6)
    assert sorted(replay.subset(99, generator()).reward) == sorted(replay.latest(99).reward)


@every_agent
def test_predict_returns_the_environments_units_before_any_learning(make):
    model = make()
    actions, state = model.predict(np.zeros((500, 2)))
    assert actions.shape == (500, 1) and state is None
    assert -1 <= actions.min() < 0 and 2 < actions.max() <= 3
    first, second = (model.predict(np.ones(2), deterministic=True)[0] for _ in range(2))
    assert first.shape == (1,) and first == second


def test_global_generators_are_neither_used_nor_disturbed():
    def global_draws():
        return random.random(), np.random.random(), torch.rand(1).item()  # noqa: NPY002

    def reseed():
        random.seed(5), np.random.seed(5), torch.manual_seed(5)  # noqa: NPY002

    reseed()
    expected = global_draws()
    reseed()
    quiet = tiny_mcwm().learn(100)
    assert global_draws() == expected

    noisy = tiny_mcwm().learn(100, EachStep(lambda model: (global_draws(), model.predict(np.zeros(2)))))
    assert same(whole_state(quiet), whole_state(noisy))
    assert not same(quiet.policy.state_dict(), tiny_mcwm(seed=1).learn(100).policy.state_dict())


def test_a_short_run_logs_its_last_step_with_true_episode_figures():
    env = Slider()
    model = tiny_sac(env, log_every=1000, learning_rate=lambda remaining: 1e-3 * (1 + remaining))
    log = Recorder(model)
    model.learn(75, log_interval=None)
    last, steps = log.rows[-1], np.array(env.history[:70])
    assert last["step"] == 75
    assert last["rollout/ep_rew_mean"] == pytest.approx(steps[:, 2].sum() / 7, abs=1e-4)
    assert last["rollout/ep_violations_mean"] == pytest.approx((steps[:, 3] > 0.5).sum() / 7)
    assert last["train/learning_rate"] == model._learner.critic_optimiser.param_groups[0]["lr"] == 1e-3


def test_action_noise_is_added_to_the_policy():
    env = Slider()
    tiny_sac(env, action_noise=NormalActionNoise(np.array([-9.0]), np.array([0.0]))).learn(75)
    assert [action for _, action, _, _ in env.history[-6:]] == [-1] * 6


def with_spaces(**spaces):
    env = Slider()
    vars(env).update(spaces)
    return env


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPole-v1"}, "action space must be a Box"),
        ({"env": with_spaces(action_space=gym.spaces.Box(0, np.inf, (1,)))}, "bounded"),
        ({"env": with_spaces(observation_space=gym.spaces.Box(0, 255, (8, 8, 3), np.uint8))}, "an image"),
        ({"seed": "zero"}, "seed"),
        ({"env": "MCWM/AntBrokn-v5"}, "did you mean 'MCWM/AntBroken-v5'"),
        ({"env": None}, "needs an env"),
        ({"use_sde": True}, "use_sde"),
        ({"train_freq": (1, "hour")}, "train_freq"),
        ({"gradient_steps": 0}, "gradient_steps"),
        ({"gama": 0.9}, "did you mean 'gamma'"),
        ({"gamma": 1.5}, "gamma: .*got 1.5"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"batch_size": True}, "batch_size: expected a number"),
        ({"ent_coef": "auto_x"}, "ent_coef"),
        ({"ensemble": {"member": 3}}, "did you mean 'ensemble.members'"),
        ({"initial_steps": 4}, "each part needs at least one"),
        ({"buffer_size": 10}, "buffer_size"),
        ({"budget": 60}, "must exceed initial_steps"),
        ({"sim_env": None}, "needs a simulator"),
        ({"sim_env": "Pendulum-v1"}, "sim_env observes"),
        ({"sim_env": with_spaces(action_space=gym.spaces.Box(-1, 1, (1,)))}, "sim_env acts"),
        (
            {
                "env": with_spaces(action_space=gym.spaces.Box(0, 1e-9, (1,))),
                "sim_env": with_spaces(action_space=gym.spaces.Box(0, 5e-9, (1,))),
            },
            "sim_env acts",
        ),
        ({"termination": "rule"}, "needs a task of the suite"),
    ],
)
def test_bad_input_is_refused_at_construction(settings, message):
    with pytest.raises(InputError, match=message):
        tiny_mcwm(**settings)


@pytest.mark.parametrize("policy", ["CnnPolicy", SACPolicy])
def test_another_policy_is_refused(policy):
    with pytest.raises(InputError, match="use 'MlpPolicy'"):
        EnsembleSAC(policy, Slider)


def test_a_budget_that_never_trains_is_refused_or_announced():
    with pytest.raises(InputError, match="59 steps end within the initial phase of 60"):
        tiny_sac().learn(59)
    with pytest.warns(UserWarning, match="will not be trained"):
        assert tiny_sac().learn(69)._n_updates == 0


def test_non_finite_values_stop_training_at_a_named_step():
    with pytest.raises(TrainingError, match=r"target .* at step 33"):
        tiny_sac(Slider(nan_at=33)).learn(100)
    with pytest.raises(TrainingError, match=r"simulator .* at step 7"):
        tiny_mcwm(sim_env=Slider(nan_at=7)).learn(100)
    model = tiny_sac()
    model.critic.net.layers[0][0].data.fill_(np.nan)
    with pytest.raises(TrainingError, match="diverged at step 70"):
        model.learn(100)
