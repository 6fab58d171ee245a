import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import (
    Slider,
    every_agent,
    every_agent_with_target_steps,
    same,
    saved,
    simulator_for,
    slider_simulator,
    stored,
    tiny_mcwm,
    tiny_plus,
    tiny_sac,
    unscaled,
)

from mcwm_agents.errors import InputError

ONE = spaces.Box(-np.inf, np.inf, (1,), np.float64)
STRUCTURES = {
    "dict": (spaces.Dict({"position": ONE, "sensor": ONE}), lambda x, c: {"sensor": [c], "position": [x]}),
    "tuple": (spaces.Tuple([ONE, ONE]), lambda x, c: (np.array([x]), np.array([c]))),
    "nested": (spaces.Dict({"a": spaces.Tuple([ONE]), "b": ONE}), lambda x, c: {"a": ([x],), "b": [c]}),
}


def structured(kind, make=Slider):
    space, build = STRUCTURES[kind]
    return lambda: gym.wrappers.TransformObservation(make(), lambda obs: build(*obs), space)


def weights(model):
    return model.policy.state_dict()


@pytest.mark.parametrize(("make", "kind"), [(tiny_plus, "dict"), (tiny_mcwm, "tuple"), (tiny_sac, "nested")])
def test_structured_observations_train_exactly_as_their_flat_rows_do(make, kind):
    flat = make().learn(90)
    model = make(structured(kind), **simulator_for(make, structured(kind, slider_simulator))).learn(90)
    assert same(weights(model), weights(flat))
    action, _ = make.cls.load(saved(model)).predict(STRUCTURES[kind][1](0.3, 1.0), deterministic=True)
    assert action.shape == (1,) and action == flat.predict(np.array([0.3, 1.0]), deterministic=True)[0]


def test_a_discrete_part_is_one_hot_and_an_image_is_refused():
    def with_part(space, value):
        whole = spaces.Dict({"part": space, "x": ONE})
        return gym.wrappers.TransformObservation(Slider(), lambda obs: {"part": value, "x": obs[:1]}, whole)

    model = tiny_sac(with_part(spaces.Discrete(3, start=1), 2), validation=None).learn(75)
    assert stored(model, 75).obs[:, :3].unique(dim=0).tolist() == [[0, 1, 0]]
    with pytest.raises(InputError, match=r"\['part'\] is an image"):
        tiny_sac(with_part(spaces.Box(0, 255, (36, 36, 3), np.uint8), None))


def test_equations_use_the_envs_own_names():
    class Named(Slider):
        observation_names, action_names = ("rail position", "bias"), ("push",)

    assert "delta_rail_position = " in tiny_mcwm(Named).learn(61).equations()
    by_keys = tiny_mcwm(structured("dict"), sim_env=structured("dict", slider_simulator))
    assert "delta_position = " in by_keys.learn(61).equations()


@every_agent_with_target_steps
def test_several_envs_keep_the_updates_a_step_and_every_row(make):
    envs = make_vec_env(Slider, 3)
    model = make(envs, eval_env=Slider).learn(120)
    assert model.diagnostics()["updates"] == make().learn(120).diagnostics()["updates"]
    history = np.stack([env.unwrapped.history for env in envs.envs], axis=1).reshape(120, 4)
    rows = stored(model, 120)
    np.testing.assert_allclose(
        np.column_stack([rows.obs[:, 0], rows.next_obs[:, 0]]), history[:, [0, 3]], atol=1e-6
    )
    assert model.diagnostics()["train_violations"] == (history[:, 3] > 0.5).sum()


@pytest.mark.parametrize("make", [tiny_sac, tiny_plus])
def test_under_vec_normalize_the_agent_learns_from_physical_values_and_predicts_from_normalised_ones(make):
    plain = make(DummyVecEnv([Slider]), eval_env=Slider).learn(90)
    env = VecNormalize(DummyVecEnv([Slider]), clip_reward=0.1)
    model = make(env, eval_env=Slider).learn(90)
    assert same(weights(model), weights(plain))
    obs = np.array([[0.3, 1.0], [-1.0, 1.0]])
    for agent in (model, make.cls.load(saved(model))):
        actions = agent.predict(env.normalize_obs(obs), deterministic=True)[0]
        np.testing.assert_allclose(actions, plain.predict(obs, deterministic=True)[0], atol=1e-4)
    assert np.isfinite(evaluate_policy(model, env, 1, warn=False)[0])


class Counter(gym.Env):
    """Observes its step and its episode, earns the step's number, and ends after five."""

    observation_space, action_space = spaces.Box(0, 1e3, (2,)), spaces.Box(-1, 1, (1,))
    episode = 0

    def reset(self, *, seed=None, options=None):
        self.t, self.episode = 0, self.episode + 1
        return np.float32([0, self.episode]), {}

    def step(self, action):
        self.t += 1
        return (
            np.float32([self.t, self.episode]),
            self.t,
            self.t == 5 and self.episode % 2 == 0,
            self.t == 5,
            {},
        )


@pytest.mark.parametrize("n_envs", [1, 2])
def test_n_step_returns_stop_at_an_episodes_end(n_envs):
    model = tiny_sac(make_vec_env(Counter, n_envs), n_steps=3, gamma=0.5, scaling=False, validation=None)
    rows = unscaled(model.learn(80), model._draw_real(300))
    for (t, episode), reward, after, terminated in zip(
        rows.obs.tolist(), rows.reward, rows.next_obs, rows.terminated, strict=True
    ):
        steps = int(min(3, 5 - t))
        assert reward == sum(0.5**k * (t + 1 + k) for k in range(steps))
        assert after.tolist() == [t + steps, episode]
        assert 0.5 * (1 - terminated) == (0 if t + steps == 5 and episode % 2 == 0 else 0.5**steps)


def test_target_update_interval_spaces_the_moves_of_the_targets():
    def moves(interval):
        model, seen = tiny_sac(target_update_interval=interval, learner={"policy_delay": 1}), []
        model.learn(100, lambda *_: seen.append(model.critic_target.net.layers[0][0].sum().item()) or True)
        return len(set(seen)) - 1

    assert (moves(1), moves(4)) == (30, 7)


@every_agent
def test_one_critic_and_another_optimiser_train_and_resume(make):
    chosen = {"n_critics": 1, "optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"alpha": 0.9}}
    model = make(policy_kwargs=chosen).learn(80)
    loaded = make.cls.load(saved(model), Slider, **simulator_for(make))
    optimiser = loaded._learner.critic_optimiser
    assert "square_avg" in optimiser.state_dict()["state"][0] and optimiser.param_groups[0]["alpha"] == 0.9
    assert same(optimiser.state_dict()["state"], model._learner.critic_optimiser.state_dict()["state"])
    assert loaded.learn(10).critic(torch.zeros(4, 2), torch.zeros(4, 1)).isfinite().sum() == 4


@pytest.mark.parametrize("make", [tiny_sac, tiny_plus])
def test_the_actor_is_called_as_sb3s_is(make):
    model, obs = make().learn(80), torch.tensor([[0.3, 1.0], [-1.5, 1.0]])
    actions = model.policy.unscale_action(model.actor(obs, deterministic=True).detach().numpy())
    np.testing.assert_allclose(actions, model.predict(obs.numpy(), deterministic=True)[0], atol=1e-5)
    assert not torch.equal(model.actor(obs), model.actor(obs))


class SixValues(Slider):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, info["cost"], terminated, truncated, {}


gym.register("Toy/SixValues-v0", SixValues, max_episode_steps=10)


@pytest.mark.parametrize("env", [SixValues, "Toy/SixValues-v0"])
def test_a_step_with_six_values_trains_as_one_with_a_cost_in_its_info(env):
    model, plain = tiny_mcwm(env, sim_env=lambda: SixValues(drift=0.5)).learn(80), tiny_mcwm().learn(80)
    assert same(weights(model), weights(plain))
    assert model.diagnostics()["validation"] == plain.diagnostics()["validation"]
