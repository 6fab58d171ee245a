"""One run: train, save, test once, and record."""

import time
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from mcwm_agents.backbone import EnsembleSAC
from mcwm_agents.episodes import evaluate, steps_taken
from mcwm_agents.errors import TrainingError
from mcwm_agents.files import write_atomically
from mcwm_agents.mcwm import MCWM
from mcwm_agents.phases import Phases
from mcwm_agents.zoo import console, records
from mcwm_agents.zoo.agents import build_agent, limited_threads, make_target
from mcwm_agents.zoo.configs import RunConfig
from mcwm_agents.zoo.writers import MetricsFile, Milestones


def train(config: RunConfig, run_dir: Path | None = None) -> tuple[Path, dict[str, Any]]:
    """Returns the run folder and its summary."""
    start, cpu_start = time.perf_counter(), time.process_time()
    with limited_threads(config.num_threads):
        agent, config = build_agent(config)
        folder = records.claim_folder(config, run_dir)
        write_atomically(folder / records.CONFIG, config.to_yaml())
        console.print_start(config, folder)
        writers = [TensorBoardOutputFormat(str(folder)), MetricsFile(folder / records.METRICS), Milestones()]
        agent.set_logger(Logger(str(folder), writers))
        try:
            _learn(agent, config, folder)
            phases = Phases()
            phases.show_bars = console.is_interactive()
            with phases.timed("test"), make_target(config) as env:
                test = evaluate(agent.policy.act, env, phases.track(config.test.seeds, "Testing"))
            for name in ("return_mean", "violations_mean", "length_mean"):
                if test[name] is not None:
                    agent.logger.record(f"test/{name}", test[name])
            agent.logger.dump(agent.num_timesteps)
        finally:
            agent.logger.close()

    facts = agent.diagnostics()
    totals = {"total": time.perf_counter() - start, "cpu_total": time.process_time() - cpu_start}
    facts["timing"] |= phases.seconds | totals
    facts["access"]["target_test"] = steps_taken(test)
    return folder, records.write_summary(folder, config, test, facts, str(agent.device))


def _learn(agent: EnsembleSAC, config: RunConfig, folder: Path) -> None:
    try:
        agent.learn(config.n_timesteps, log_interval=None, progress_bar=console.is_interactive())
    except (KeyboardInterrupt, TrainingError) as stop:
        agent.save(folder / records.UNFINISHED_MODEL)
        stop.add_note(f"The agent and its replay so far are in {folder / records.UNFINISHED_MODEL}")
        raise
    agent.save(folder / records.MODEL)
    if isinstance(agent, MCWM):
        write_atomically(folder / records.EQUATIONS, agent.equations())
