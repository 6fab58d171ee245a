"""What uniform random actions score on each task's test seeds: the floor under any agent's figures."""

import gymnasium as gym

import mcwm_envs
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.zoo.run.config import FinalTestConfig
from mcwm_agents.zoo.run.console import describe_means


def score(task: str) -> str:
    env = gym.make(task)
    env.action_space.seed(0)
    return describe_means(evaluate(lambda obs: env.action_space.sample(), env, FinalTestConfig().seeds))


if __name__ == "__main__":
    for task in mcwm_envs.TASKS:
        print(f"{task}: {score(task)}")
