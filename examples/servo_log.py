"""Logs random moves of the servo rig as a CSV file.

python servo_log.py FILE [EPISODES]
"""

import csv
import sys
from pathlib import Path

import gymnasium as gym
import servo_rig  # noqa: F401


def main(path: str, episodes: int = 6) -> None:
    with gym.make("ServoRig-v0") as robot, Path(path).open("w", newline="") as file:
        robot.action_space.seed(0)
        table = csv.writer(file)
        table.writerow(["episode", "angle", "speed", "volts", "reward"])
        for episode in range(episodes):
            obs, ended = robot.reset(seed=episode)[0], False
            while not ended:
                action = robot.action_space.sample()
                next_obs, reward, _, ended, _ = robot.step(action)
                table.writerow([episode, *obs, *action, reward])
                obs = next_obs


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
