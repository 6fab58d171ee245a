"""Searches hyperparameters with Optuna, by the return of validation episodes. No test episode is played."""

import json
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from mcwm_agents.errors import InputError, TrainingError, extra, one_line
from mcwm_agents.files import write_atomically
from mcwm_agents.schema import Real, Section, leaves, merge, nested, parse
from mcwm_agents.zoo.run import console, folders
from mcwm_agents.zoo.run.build import build_trainer
from mcwm_agents.zoo.run.config import RunConfig, differences, read_run_config
from mcwm_agents.zoo.run.hardware import limited_threads
from mcwm_agents.zoo.run.trainer import Trainer

FORMAT_VERSION = 1
BASE, JOURNAL, RESULT, BEST = "base.yml", "optuna.log", "search.json", "best.yml"
DEFAULT_SPACE: dict[str, Any] = {
    "learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
    "gamma": [0.95, 0.98, 0.99, 0.995],
    "tau": [0.005, 0.01, 0.02, 0.05],
    "batch_size": [64, 128, 256, 512],
}
SPENT = ("target_train", "target_validation", "simulator")


class _Range(Section):
    low: int | Real
    high: int | Real
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("expected low <= high, and with log a positive low")
        return self


def search(
    config: RunConfig,
    folder: Path | None,
    trials: int,
    space: Mapping[str, Any],
    fixed: Collection[str],
    sampler: str,
    pruner: str,
    resume: bool,
    trusted: bool,
) -> tuple[Path, dict[str, Any]]:
    """Run until the folder holds that many `trials`. The default `space` leaves out what is `fixed`."""
    optuna = extra("optuna", "optuna")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = _checked_space(config, space, fixed, trusted)
    folder = folder or next(folders.default_folders(config, Path())).with_name(f"search-seed-{config.seed}")
    if not (folders.is_unused(folder) or (resume and (folder / BASE).is_file())):
        raise InputError(
            f"{folder} already exists and is not empty: choose another --run-dir, or pass --resume"
        )
    with folders.locked(folder), limited_threads(config.num_threads):
        if (folder / BASE).is_file() and (different := differences(read_run_config(folder / BASE), config)):
            raise InputError(f"{folder} is another search: {different[0]}")
        write_atomically(folder / BASE, config.to_yaml())
        backend = optuna.storages.journal.JournalFileBackend(str(folder / JOURNAL))
        study = optuna.create_study(
            storage=optuna.storages.JournalStorage(backend),
            study_name="search",
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner() if pruner == "median" else optuna.pruners.NopPruner(),
        )
        if study.user_attrs.get("space", space) != space:
            raise InputError(f"{folder} is another search: its space is {study.user_attrs['space']}")
        study.set_user_attr("space", space)
        kind = optuna.samplers.TPESampler if sampler == "tpe" else optuna.samplers.RandomSampler
        try:
            for number in range(len(study.trials), trials):
                # Seeded for each trial, so that a resumed search repeats no draw.
                study.sampler = kind(seed=(config.seed * 100_003 + number) % 2**32)
                study.optimize(
                    lambda trial: _objective(trial, config, space, trusted), 1, catch=TrainingError
                )
                console.say(_describe(_record(study.trials[-1])))
        finally:
            result = _write_result(study.trials, folder)
    return folder, result


def _checked_space(
    config: RunConfig, space: Mapping[str, Any], fixed: Collection[str], trusted: bool
) -> dict[str, Any]:
    """Builds an agent for each end of each range, so that a mistake costs no real step."""
    trainer = build_trainer(config, trusted)
    trainer.envs.close()
    settings = dict(leaves(trainer.config.hyperparams))
    if settings.get("validation", ...) is None or not config.n_timesteps:
        raise InputError("-optimize judges by validation episodes, so it needs validation and target steps")
    space = dict(space) or {
        name: v for name, v in DEFAULT_SPACE.items() if name in settings and name not in fixed
    }
    if not space:
        raise InputError("there is nothing to search: name settings with --search-space")
    for name, values in space.items():
        if not (values and isinstance(values, list | Mapping)):
            raise InputError(f"--search-space {name}: expected a list of values or {{low: A, high: B}}")
        ends = values if isinstance(values, list) else list(parse(_Range, values).model_dump().values())[:2]
        for value in ends if values is not DEFAULT_SPACE.get(name) else ():
            build_trainer(_with(config, {name: value}), trusted).envs.close()
    return space


def _with(config: RunConfig, values: Mapping[str, Any]) -> RunConfig:
    return config.model_copy(update={"hyperparams": merge(config.hyperparams, _sections(values))})


def _sections(values: Mapping[str, Any]) -> dict[str, Any]:
    return reduce(merge, (nested(name, value) for name, value in values.items()), {})


def _suggest(trial: Any, name: str, values: Any) -> Any:
    if isinstance(values, list):
        # As text, since Optuna cannot store a choice such as a list of layers.
        return json.loads(trial.suggest_categorical(name, list(map(json.dumps, values))))
    whole = isinstance(values["low"], int) and isinstance(values["high"], int)
    return (trial.suggest_int if whole else trial.suggest_float)(name, **values)


def _objective(trial: Any, config: RunConfig, space: Mapping[str, Any], trusted: bool) -> float:
    values = {name: _suggest(trial, name, choices) for name, choices in space.items()}
    trial.set_user_attr("hyperparams", values)
    trainer = build_trainer(_with(config, values), trusted)
    with closing(trainer.envs):
        trainer.model.set_logger(Logger(None, []))
        try:
            trainer.learn(_Pruning(trial, trainer), console.is_interactive())
        except TrainingError as error:
            trial.set_user_attr("error", one_line(error))
            raise
        finally:
            facts = trainer.diagnostics()
            trial.set_user_attr("access", facts["access"])
    # The actor that a run would test.
    points = {point["online_step"]: point for point in facts["validation"]}
    point = points[facts["restored_from"] or max(points)]
    trial.set_user_attr("violations", point["violations_mean"])
    return float(point["return_mean"])


class _Pruning(BaseCallback):
    def __init__(self, trial: Any, trainer: Trainer) -> None:
        super().__init__()
        self._trial, self._trainer, self._reported = trial, trainer, 0

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if len(curve := self._trainer.curve) > self._reported:
            self._reported = len(curve)
            self._trial.set_user_attr("access", self._trainer.diagnostics()["access"])
            self._trial.report(curve[-1]["return_mean"], len(curve))
            if self._trial.should_prune():
                raise extra("optuna", "optuna").TrialPruned


def _record(trial: Any) -> dict[str, Any]:
    state = trial.state.name.lower()
    return {"number": trial.number, "state": state, "return": trial.value, **trial.user_attrs}


def _describe(trial: Mapping[str, Any]) -> str:
    outcome = trial.get("error") or f"validation return {trial['return']:,.1f}"
    values = " ".join(
        f"{name}:{value:.3g}" if isinstance(value, float) else f"{name}:{value}"
        for name, value in trial["hyperparams"].items()
    )
    return f"trial {trial['number']:>3}  {trial['state']:<8}  {outcome}  {values}"


def _write_result(trials: list[Any], folder: Path) -> dict[str, Any]:
    """The steps of pruned, failed and interrupted trials count too."""
    found = list(map(_record, trials))
    best = max((t for t in found if t["state"] == "complete"), key=lambda t: t["return"], default=None)
    access = {name: sum(t.get("access", {}).get(name, 0) for t in found) for name in SPENT}
    result = {"format_version": FORMAT_VERSION, "best": best, "access": access, "trials": found}
    write_atomically(folder / RESULT, json.dumps(result, indent=2) + "\n")
    if best is not None:
        write_atomically(folder / BEST, _with(read_run_config(folder / BASE), best["hyperparams"]).to_yaml())
    return result


def print_result(result: Mapping[str, Any], folder: Path) -> None:
    access, best = result["access"], result["best"]
    console.say(
        f"\nThe search spent {access['target_train'] + access['target_validation']:,} target steps "
        f"({access['target_train']:,} training, {access['target_validation']:,} validation) "
        f"and {access['simulator']:,} simulator steps."
    )
    if best is None:
        raise TrainingError(f"no trial finished: see {folder / RESULT}")
    console.say(
        f"Best: {_describe(best)}\nTrain and test it with: mcwm train --conf-file {folder / BEST} --seed N"
    )
