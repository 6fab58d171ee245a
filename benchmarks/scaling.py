"""Whether a step's cost stays flat, and memory follows the replay, in a long run with small networks."""

import tempfile
import time
from pathlib import Path

import psutil
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from benchmarks.measure import print_table
from mcwm_agents import MCWM
from mcwm_agents.data.replay import COLUMNS
from mcwm_agents.zoo.run.writers import MetricsFile

ENV = "MCWM/WalkerFriction-v5"
PIECES = 10
# A fixed number of epochs, since early stopping would hide a trend in its noise.
BRIEF = {"epochs": 5, "refit_epochs": 1}
SMALL = {
    "batch_size": 32,
    "train_freq": 4,
    "policy_kwargs": {"net_arch": [32, 32]},
    "ensemble": {"hidden": [32, 32], **BRIEF},
    "residual": BRIEF,
    "termination_head": BRIEF,
    "confidence": {"hidden": [32], "steps": 20},
    "refit": {"every": 2_500},
    "route": "residual",
}


def main(steps: int) -> None:
    agent = MCWM("MlpPolicy", ENV, budget=steps, seed=0, device="cpu", **SMALL)  # type: ignore[arg-type]
    replay, piece, rows = agent.replay_buffer, steps // PIECES, []
    with tempfile.TemporaryDirectory() as folder:
        writers = [TensorBoardOutputFormat(folder), MetricsFile(Path(folder, "metrics.csv"))]
        agent.set_logger(Logger(folder, writers))
        for _ in range(PIECES):
            start = time.process_time()
            agent.learn(piece, log_interval=None, reset_num_timesteps=False)
            seconds = time.process_time() - start
            stored = sum(getattr(replay, column)[: replay.size()].nbytes for column in COLUMNS)
            sizes = [f"{size / 1e6:.0f}" for size in (stored, psutil.Process().memory_info().rss)]
            rows.append((f"{agent.num_timesteps:,}", f"{seconds / piece * 1e3:.2f}", *sizes))
        agent.logger.close()
    print_table(("steps so far", "processor ms a step", "replay MB", "process MB"), rows)
