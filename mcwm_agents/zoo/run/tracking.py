"""Sends a run's curves and its summary to Weights & Biases."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import KVWriter

from mcwm_agents.errors import InputError, extra, one_line
from mcwm_agents.schema import leaves
from mcwm_agents.zoo.run.config import RunConfig

STEP = "global_step"


class Tracker(KVWriter):
    """`options` are arguments of `wandb.init`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._wandb, self._options = extra("wandb", "wandb"), options

    def start(self, config: RunConfig, folder: Path) -> None:
        name = f"{config.algo}__{config.env}__{config.seed}"
        try:
            self._run = self._wandb.init(
                name=name, dir=folder, config=config.model_dump(mode="json"), **self._options
            )
        except self._wandb.Error as error:
            raise InputError(f"--track: {one_line(error)} (WANDB_MODE=offline needs no account)") from error
        # W&B's own step cannot be negative, and those of a simulator phase are.
        self._run.define_metric("*", step_metric=STEP)

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        self._run.log(key_values | {STEP: step})

    def summarise(self, summary: Mapping[str, Any]) -> None:
        figures = leaves({name: summary[name] for name in ("test", "access", "train_violations")})
        self._run.summary.update(
            {name.replace(".", "/"): value for name, value in figures if name != "test.episodes"}
        )
        self._run.finish()

    def close(self) -> None:
        """A run that has not reached `summarise` is marked as failed."""
        self._run.finish(exit_code=1)
