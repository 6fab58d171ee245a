"""One run: train, save, test once, and record."""

import itertools
import threading
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from traceback import walk_tb
from typing import Any

import gymnasium as gym
from stable_baselines3.common.logger import Logger

from mcwm_agents.errors import EnvOutputError, InputError, TrainingError
from mcwm_agents.files import write_atomically
from mcwm_agents.interaction.episodes import evaluate, steps_taken
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.schema import leaves, merge, nested
from mcwm_agents.zoo.run import console, extension, folders, origin, records, shared_phases
from mcwm_agents.zoo.run.build import build_trainer
from mcwm_agents.zoo.run.checkpoints import Checkpoints
from mcwm_agents.zoo.run.config import PLACEMENT, RunConfig, differences, read_run_config
from mcwm_agents.zoo.run.hardware import limited_threads
from mcwm_agents.zoo.run.provenance import describe_run, input_paths, peak_memory_mb
from mcwm_agents.zoo.run.tracking import Tracker
from mcwm_agents.zoo.run.trainer import Trainer
from mcwm_agents.zoo.run.writers import Events, MetricsFile, Milestones
from mcwm_agents.zoo.yaml_io import dump_yaml, read_yaml

# The settings that are chosen for a run unless it names them, with the value that leaves each open.
OPEN_SETTINGS = {
    "precision": "auto",
    "scaling": "auto",
    "policy_kwargs.layer_norm": "auto",
    "validation.max_steps": None,
}


def train_run(
    config: RunConfig,
    run_dir: Path | None = None,
    resume: bool = False,
    root: Path = Path(),
    trusted: bool = False,
    stop: threading.Event | None = None,
    tracker: Tracker | None = None,
    phases: Path | None = None,
) -> tuple[Path, dict[str, Any]]:
    """Returns the run folder and its summary. With `resume`, a run that never began is begun.

    Without `run_dir`, the folder is made under `root`. `stop` is for a run that is one thread among others.
    `phases` is a folder in which runs share their simulator phases.
    """
    with limited_threads(config.num_threads), ExitStack() as opened:
        trainer = build_trainer(config, trusted)
        opened.callback(trainer.envs.close)
        may_extend = run_dir is not None
        if resume and run_dir is None:
            run_dir = _find_run(trainer.config, config, root)
        if resume and run_dir is not None and (run_dir / records.CONFIG).is_file():
            stored = read_run_config(run_dir / records.CONFIG)
            if _with_choices_of(stored, config, trainer.config) != trainer.config:
                opened.close()
                trainer = build_trainer(_with_choices_of(stored, config, config), trusted)
                opened.callback(trainer.envs.close)
            _require_same_run(stored, trainer.config, run_dir, may_extend)
            return run_dir, _resume(trainer, run_dir, trusted, stop, tracker, phases)
        with folders.claimed(config, run_dir, root) as folder:
            write_atomically(folder / records.CONFIG, trainer.config.to_yaml())
            origin.write(folder, input_paths(trainer))
            console.print_start(trainer.config, folder, "There was nothing to resume." if resume else None)
            return folder, _finish(
                trainer, Checkpoints(trainer, folder, describe_run(trainer), stop), tracker, phases
            )


def _require_same_run(stored: RunConfig, wanted: RunConfig, folder: Path, may_extend: bool) -> None:
    longer = may_extend and wanted.n_timesteps > stored.n_timesteps
    extends = longer and (folder / records.SUMMARY).is_file()
    compared = stored.model_copy(update={"n_timesteps": wanted.n_timesteps}) if extends else stored
    if different := differences(compared, wanted):
        advice = ". A run can be extended once it is finished" if longer and not extends else ""
        raise InputError(f"{folder} is another run: {different[0]}{advice}")


def _with_choices_of(stored: RunConfig, asked: RunConfig, config: RunConfig) -> RunConfig:
    """Return `config` with the values that the stored run chose for any that `asked` leaves open."""
    was, given, hyperparams = (
        dict(leaves(stored.hyperparams)),
        dict(leaves(asked.hyperparams)),
        config.hyperparams,
    )
    for name, open_value in OPEN_SETTINGS.items():
        section = name.rpartition(".")[0]
        if name in was and given.get(name, open_value) == open_value and section not in given:
            hyperparams = merge(hyperparams, nested(name, was[name]))
    return config.model_copy(update={"hyperparams": hyperparams})


def _resume(
    trainer: Trainer,
    folder: Path,
    trusted: bool,
    stop: threading.Event | None,
    tracker: Tracker | None,
    phases: Path | None,
) -> dict[str, Any]:
    with folders.locked(folder):
        if read_run_config(folder / records.CONFIG).n_timesteps < trainer.config.n_timesteps:
            extension.reopen(folder, trainer, trusted)
        if (folder / records.SUMMARY).is_file():
            console.say(f"The run in {folder} is already finished.")
            folders.tidy(folder)
            return records.read_summary(folder / records.SUMMARY)
        checkpoints = Checkpoints(trainer, folder, describe_run(trainer), stop)
        reason = checkpoints.resume(trusted)
        stored = read_yaml(folder / records.CONFIG)
        place = trainer.config.model_dump(include=set(PLACEMENT))
        if read_run_config(folder / records.CONFIG).model_dump(include=set(PLACEMENT)) != place:
            write_atomically(folder / records.CONFIG, dump_yaml(stored | place))
        how = "exactly" if reason is None else f"but not exactly: {reason}"
        console.print_start(trainer.config, folder, f"Resuming from {checkpoints.position}, {how}.")
        return _finish(trainer, checkpoints, tracker, phases)


def _find_run(config: RunConfig, asked: RunConfig, root: Path) -> Path | None:
    """The last default folder that holds this very run, an unfinished one if there is any."""
    begun = itertools.takewhile(Path.exists, folders.default_folders(config, root))
    runs = {
        path: read_run_config(path / records.CONFIG) for path in begun if (path / records.CONFIG).is_file()
    }
    same = [
        path
        for path, stored in runs.items()
        if not differences(stored, _with_choices_of(stored, asked, config))
    ]
    unfinished = [path for path in runs if not (path / records.SUMMARY).exists()]
    # With only another run unfinished, the flags were most likely mistyped: the caller will say how.
    found = [path for path in same if path in unfinished] or same or unfinished
    return found[-1] if found else None


def _finish(
    trainer: Trainer, checkpoints: Checkpoints, tracker: Tracker | None, phases: Path | None
) -> dict[str, Any]:
    folder, config = checkpoints.folder, trainer.config
    phase = None if phases is None else shared_phases.phase_name(trainer, checkpoints.provenance)
    if tracker is not None:
        tracker.start(config, folder)
    events = Events(folder, after_step=checkpoints.last_logged_step)
    logger = Logger(
        str(folder), [events, MetricsFile(folder / records.METRICS), Milestones(), *filter(None, [tracker])]
    )
    trainer.model.set_logger(logger)
    try:
        with checkpoints.catching_signals():
            if trainer.is_unfinished():
                _learn(trainer, checkpoints, shared_phases.sharing(trainer, phases, phase))
            trainer.save(folder / records.MODEL)
            trainer.write_extras(folder)
            test = _test(trainer)
            facts = trainer.diagnostics()
            facts["timing"] |= checkpoints.totals
            facts["access"]["target_test"] = steps_taken(test)
            if earlier := extension.earlier_summaries(folder, config.n_timesteps):
                facts["extended_from"] = list(earlier)
                facts["access"]["target_test"] += earlier[max(earlier)]["access"]["target_test"]
            if phase is not None:
                facts["simulator"]["shared_as"] = phase
            del facts["precision"]
            memory = None if checkpoints.shares_process else peak_memory_mb()
            facts |= {"peak_memory_mb": memory, "provenance": checkpoints.provenance}
            summary = records.write_summary(folder, config, test, facts)
            if tracker is not None:
                tracker.summarise(summary)
    except BaseException as stop:
        if checkpoints.saved_step is not None:
            stop.add_note(f"The checkpoint of {checkpoints.position} is kept: --resume --run-dir {folder}")
        raise
    finally:
        # On a full disk this fails too, and would hide the first error.
        with suppress(OSError):
            logger.close()
    folders.tidy(folder)
    return summary


def _learn(trainer: Trainer, checkpoints: Checkpoints, sharing: AbstractContextManager[None]) -> None:
    checkpoints.restore_logs()
    try:
        if trainer.simulator_progress() is not None:
            with sharing:
                trainer.model.pretrain(
                    console.is_interactive(), before_episode=checkpoints.between_simulator_episodes
                )
            trainer.save(checkpoints.folder / records.PRETRAINED)
        trainer.learn(checkpoints, progress_bar=console.is_interactive())
    except Exception as error:
        # On a full disk this fails too, and would hide the first error.
        with suppress(OSError):
            if _comes_from_an_env(error) and trainer.simulator_progress() is None:
                checkpoints.save()
            if isinstance(error, TrainingError) or checkpoints.saved_step != trainer.model.num_timesteps:
                # The agent may be broken, but its replay holds the real steps since the checkpoint.
                trainer.save(checkpoints.folder / records.UNFINISHED_MODEL)
        raise
    checkpoints.save()


def _comes_from_an_env(error: Exception) -> bool:
    """Whether an env raised it. The agent is then intact, and can go on from its last step."""
    owners = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, EnvOutputError) or any(isinstance(owner, gym.Env) for owner in owners)


def _test(trainer: Trainer) -> dict[str, Any]:
    config, timer, model = trainer.config, trainer.timer, trainer.model
    timer.show_bars = console.is_interactive()
    with timer.timed("test"):
        env, seeds = trainer.envs.for_test(), timer.track(config.test.seeds, "Testing")
        test = evaluate(trainer.act, env, seeds, trainer.violated, config.test.max_steps)
    log_measured(model.logger, "test", {name: value for name, value in test.items() if name != "episodes"})
    model.logger.dump(trainer.logged_step)
    return test
