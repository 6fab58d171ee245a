"""The simulator and the validation env are the user's env, or the agent asks for them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from runs import SETTINGS, train
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor
from toys import TINY, Slider, tiny_mcwm, tiny_sac

from mcwm_agents import DARC, MCWM
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.episodes import evaluate

HOPPER = "MCWM/Hopper-v5"


class Repeat(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class Monitor(gym.Wrapper):
    """The namesake of a harmless wrapper."""


class Halved(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        return obs, rewards / 2, dones, infos


def edited(**attributes):
    env = gym.make(HOPPER)
    vars(env.unwrapped).update(attributes)
    return env


def heavy():
    env = gym.make(HOPPER)
    env.unwrapped.model.opt.gravity[2] = -40
    env.unwrapped.model.dof_damping[3:] *= 5
    return env


def last_validation(model):
    return model.diagnostics()["validation"][-1]["return_mean"]


def true_return(model, env):
    return evaluate(model.policy.act, env, [10_000])["return_mean"]


@pytest.mark.filterwarnings("ignore:the env's rules")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Repeat(gym.make(HOPPER)), "wrapper Repeat"),
        (lambda: Monitor(gym.make(HOPPER)), "wrapper Monitor"),
        (lambda: wrappers.FrameStackObservation(gym.make(HOPPER), 3), "wrapper FrameStackObservation"),
        (lambda: Halved(make_vec_env(HOPPER)), "wrapper Halved"),
        (lambda: edited(frame_skip=8), "frame_skip was set by hand"),
        (lambda: edited(_healthy_reward=0.0), "_healthy_reward was set by hand"),
        (lambda: edited(control_cost=lambda action: 0), "control_cost was set by hand"),
    ],
)
def test_a_task_that_cannot_be_rebuilt_is_asked_about_before_any_step(make, cause):
    with pytest.raises(InputError, match=f"pass sim_env.*{cause}"):
        MCWM("MlpPolicy", make(), **TINY | {"validation": None})
    with pytest.raises(InputError, match=f"{cause}.*eval_env"):
        tiny_sac(make())
    model = MCWM("MlpPolicy", make(), sim_env=make(), eval_env=make(), **TINY).learn(72)
    assert model.access["simulator"] == 100 and model.access["target_validation"] > 0


@pytest.mark.filterwarnings("ignore:the env's rules")
def test_validation_plays_through_a_vec_env_wrapper():
    model = tiny_sac(lambda: Halved(make_vec_env(HOPPER))).learn(80)
    assert last_validation(model) == pytest.approx(true_return(model, gym.make(HOPPER)) / 2, rel=1e-5)
    assert tiny_sac(lambda: VecFrameStack(make_vec_env(HOPPER), 2)).learn(80).access["target_validation"]


def test_harmless_wrappers_are_looked_through_and_the_shortest_time_limit_holds():
    env = wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(gym.make(HOPPER, max_episode_steps=5)), 50)
    model = MCWM("MlpPolicy", VecMonitor(make_vec_env(lambda: env)), **TINY).learn(80)
    assert model.access["target_validation"] == 2 * 5 and "delta_x_vel" in model.equations()


def test_validation_has_the_edits_to_the_model_and_the_simulator_is_asked_for():
    model = tiny_sac(heavy()).learn(80)
    assert last_validation(model) == true_return(model, heavy()) != true_return(model, gym.make(HOPPER))
    with pytest.raises(InputError, match=r"pass sim_env.*model was edited by hand"):
        MCWM("MlpPolicy", heavy(), **TINY)


def test_an_edit_after_construction_is_followed_or_asked_about():
    def edit(model):
        model.get_env().get_attr("model")[0].opt.gravity[2] = -40
        model.get_env().get_attr("model")[0].dof_damping[3:] *= 5
        return model

    model = edit(tiny_sac(HOPPER)).learn(80)
    assert last_validation(model) == true_return(model, heavy())
    with pytest.raises(InputError, match="pass sim_env"):
        edit(DARC("MlpPolicy", HOPPER, **SETTINGS["darc"])).learn(80)
    model = edit(tiny_sac("Hopper-v5"))
    with pytest.raises(InputError, match="MuJoCo model was changed"):
        model.learn(80)
    model.eval_env = heavy()
    assert last_validation(model.learn(80)) == true_return(model, heavy())


@pytest.mark.filterwarnings("ignore:the env's rules")
def test_a_task_in_another_process_is_judged_alike():
    def remote(**kwargs):
        return make_vec_env(
            HOPPER, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}, **kwargs
        )

    plain, repeated = remote(env_kwargs={"shift": {"mass": 2}}), remote(wrapper_class=Repeat)
    model = MCWM("MlpPolicy", plain, **TINY | {"restoration": None}).learn(80)
    assert last_validation(model) == true_return(model, gym.make(HOPPER, shift={"mass": 2}))
    with pytest.raises(InputError, match="wrapper Repeat"):
        tiny_sac(repeated)
    plain.close(), repeated.close()


def test_rules_stop_at_a_wrapper_that_is_not_known_unless_it_declares_them():
    env = Repeat(gym.make("MCWM/WalkerFriction-v5"))
    with pytest.warns(UserWarning, match="rules are not used, because the wrapper Repeat"):
        assert tiny_sac(env, validation=None)._target.rules.violation is None
    env.rules = env.unwrapped.rules
    assert tiny_sac(env, validation=None)._target.rules.violation(np.full((1, 17), 1.3))


class Centred(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.count = np.zeros(2), 0

    def observation(self, obs):
        self.count += 1
        self.mean += (obs - self.mean) / self.count
        return obs - self.mean


class Scorekeeper(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean_return, self.count = 0.0, 0


gym.register("Toy/Normalised-v0", lambda: wrappers.NormalizeObservation(Slider()), disable_env_checker=True)


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, wrappers.NormalizeReward, Centred])
def test_running_statistics_of_an_envs_own_are_refused(wrapper):
    with pytest.raises(InputError, match=f"{wrapper.__name__} keeps running statistics .* eval_env"):
        tiny_sac(lambda: wrapper(Slider()))
    with pytest.raises(InputError, match=r"running statistics .* sim_env"):
        tiny_mcwm(wrapper(Slider()), validation=None)


def test_shared_statistics_and_mere_counting_are_not(scratch_folder, capsys):
    env, second = (wrappers.NormalizeObservation(Slider()) for _ in range(2))
    second.obs_rms = env.obs_rms
    assert tiny_sac(env, eval_env=second).learn(80).access["target_validation"] == 20
    assert tiny_sac(lambda: Scorekeeper(Slider())).learn(80).access["target_validation"] == 20
    assert train("sac", "r", env=("--env", "Toy/Normalised-v0")) == 2
    assert "running statistics" in capsys.readouterr().err
