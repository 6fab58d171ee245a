"""Runs cells as threads of this process, each on a CUDA stream of its own, so that they overlap on one GPU.

Processes would not overlap, since they share a GPU by time slices.
"""

import threading
import traceback
from collections.abc import Sequence
from pathlib import Path

import torch

from mcwm_agents.errors import Busy, InputError, Stopped, TrainingError
from mcwm_agents.nn import graphs
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.schema import parse
from mcwm_agents.zoo import BUSY
from mcwm_agents.zoo.run import console
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.train import train_run
from mcwm_agents.zoo.study.process import STOPPED, Processes
from mcwm_agents.zoo.yaml_io import load_yaml
from mcwm_envs import ALL_IDS

# Torch hands out 32 streams in turn, and two cells must never get the same one.
MAX_WORKERS = 30


class CudaStreams(Processes):
    """The caller sets the limit of one thread a cell, which a run that ends would otherwise lift."""

    def __init__(self, workers: int) -> None:
        if workers > MAX_WORKERS:
            raise InputError(f"--workers can be at most {MAX_WORKERS} with --cuda-graphs")
        super().__init__(workers)
        self._stop = threading.Event()

    def run(self, config: str, folder: Path, log: Path, inputs: Sequence[Path] = ()) -> int:
        run = parse(RunConfig, load_yaml(config, "the cell's config"))
        # Only our own agents and tasks are known to keep off the global generators and other shared state.
        in_suite = {run.env, run.sim_env or run.env} <= set(ALL_IDS)
        if not (run.cuda_graphs and run.algo in ALGORITHMS and in_suite):
            return super().run(config, folder, log, inputs)
        if self._stop.is_set():
            return STOPPED
        with log.open("a", encoding="utf-8") as output, console.writing_to(output):
            try:
                with graphs.own_stream(torch.device(run.device)):
                    _, summary = train_run(
                        run, folder, resume=True, trusted=self.trusted, stop=self._stop, phases=self.phases
                    )
                console.print_summary(summary, folder)
                return 0
            except Stopped:
                return STOPPED
            except (InputError, TrainingError, OSError, MemoryError) as error:
                console.say(f"error: {error}")
                return BUSY if isinstance(error, Busy) else 1
            except Exception:
                console.say(traceback.format_exc())
                return 1

    def stop(self) -> None:
        self._stop.set()
        super().stop()
