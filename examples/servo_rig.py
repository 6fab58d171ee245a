"""Trains on one robot, in real time, and survives a dropped link.

    python examples/servo_rig.py [STEPS]

The robot is `servo_plant.py`, which the env starts in another process.
"""

import json
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, TextIO

import gymnasium as gym
import numpy as np
from servo import Servo

from mcwm_agents import MCWMPlus


class ServoRig(Servo):
    """The simulator's task, on the plant."""

    # So that nothing opens a second one.
    metadata = {"render_modes": [], "single_instance": True}  # noqa: RUF012

    def __init__(self, drop_at: int = 0) -> None:
        command = [sys.executable, str(Path(__file__).with_name("servo_plant.py")), str(drop_at)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert self.process.stdout is not None
        with self.process.stdout as printed:
            self.port = int(printed.readline())
        self.link: TextIO | None = None

    def ask(self, command: str, value: float = 0.0) -> dict[str, Any]:
        if self.link is None:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                self.link = connection.makefile("rw")
        print(json.dumps([command, value]), file=self.link, flush=True)
        if not (reply := self.link.readline()):
            self.link.close()
            self.link = None
            raise ConnectionError("the plant dropped its link")
        return dict(json.loads(reply))

    def place(self, angle: float) -> np.ndarray:
        return self._observation(self.ask("place", angle))

    def drive(self, volts: float) -> np.ndarray:
        return self._observation(self.ask("drive", volts))

    def _observation(self, reply: dict[str, Any]) -> np.ndarray:
        return np.array([reply[name] for name in self.observation_names])

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        if self.link is not None:
            self.link.close()


gym.register("ServoRig-v0", f"{__name__}:ServoRig", max_episode_steps=50)


def main(steps: int = 1_500, **settings: Any) -> None:
    small: dict[str, Any] = {
        "sim_steps": 3_000,
        "sim_random_steps": 1_000,
        "initial_steps": 250,
        "policy_kwargs": {"net_arch": [64, 64]},
        "ensemble": {"hidden": [64, 64], "first_steps": 500, "refit_steps": 100},
        "imagination": {"rows": 5_000},
        "validation": {"episodes": 2, "checkpoints": 3},
    }
    with gym.make("ServoRig-v0", drop_at=steps // 2 + 7) as robot:
        model = MCWMPlus(
            "MlpPolicy",
            robot,
            eval_env=robot,
            sim_env="Servo-v0",
            train_freq=(1, "episode"),
            budget=steps,
            seed=0,
            **small | settings,
        )
        while True:
            try:
                model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
                break
            except ConnectionError as error:
                print(f"After {model.num_timesteps} steps, {error}. Going on.")
        plant = robot.get_wrapper_attr("ask")("status")
    for point in model.diagnostics()["validation"]:
        print("step {online_step}: return {return_mean:.1f}, violations {violations_mean}".format(**point))
    stored, validated = model.replay_buffer.size(), model.access["target_validation"]
    print(f"The plant took {plant['steps']} steps: {stored} are stored, and {validated} were validation.")
    print(f"Commands came too late for {plant['missed']} of its ticks.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
