"""Runs a finished run's policy again. The run's record is left as it is."""

from pathlib import Path
from typing import Any

from mcwm_agents.errors import InputError
from mcwm_agents.interaction.envs import env_rules
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.zoo.evaluation.video import film
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.build import load_policy
from mcwm_agents.zoo.run.config import read_run_config
from mcwm_agents.zoo.run.environments import make_target
from mcwm_agents.zoo.run.hardware import limited_threads


class FinishedRun:
    """Episodes are seeded from the run's first test seed on."""

    def __init__(self, folder: Path, episodes: int | None = None, trusted: bool = False) -> None:
        if episodes is not None and episodes < 1:
            raise InputError(f"--episodes must be 1 or more, got {episodes}")
        for name in (records.CONFIG, records.MODEL):
            if not (folder / name).is_file():
                raise InputError(f"{folder} is not the folder of a finished run: it has no {name}")
        self.config = config = read_run_config(folder / records.CONFIG)
        self._test = config.test.model_copy(update={"episodes": episodes or config.test.episodes})
        self._act = load_policy(config, folder / records.MODEL, trusted)
        with make_target(config) as env:
            rules = env_rules(env)
        self._violated = ViolationSignal(
            config.hyperparams.get("violation_key"), getattr(rules, "violation", None)
        )

    def evaluate(self, **env_kwargs: Any) -> dict[str, Any]:
        with limited_threads(self.config.num_threads), make_target(self.config, **env_kwargs) as env:
            result = evaluate(self._act, env, self._test.seeds, self._violated, self._test.max_steps)
        return result

    def film(self, path: Path) -> None:
        with (
            limited_threads(self.config.num_threads),
            make_target(self.config, render_mode="rgb_array") as env,
        ):
            film(self._act, env, self._test.first_seed, self._violated, self._test.max_steps, path)
