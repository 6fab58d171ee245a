"""Expands a study file, and builds each of its agents once, so that a mistake shows before any run."""

from contextlib import closing
from typing import Any

from mcwm_agents.errors import InputError
from mcwm_agents.schema import merge, parse
from mcwm_agents.zoo.algorithms import algorithm_class
from mcwm_agents.zoo.run.build import build_trainer
from mcwm_agents.zoo.run.config import RunConfig, as_run, packaged_run, takes_target_steps
from mcwm_agents.zoo.run.environments import has_left_simulator
from mcwm_agents.zoo.run.provenance import describe_run, input_paths
from mcwm_agents.zoo.run.trainer import usable_inputs
from mcwm_agents.zoo.study.file import StudyFile, Task
from mcwm_agents.zoo.study.manifest import Group, Manifest


def plan(study: StudyFile, trusted: bool = False) -> Manifest:
    groups: dict[str, Group] = {}
    for task_name in study.tasks:
        for name in study.methods:
            try:
                group = _group(study, name, task_name, trusted)
            except InputError as error:
                raise InputError(f"{name} on {task_name}: {error}") from error
            if (twin := groups.setdefault(group.folder, group)) is not group:
                raise InputError(
                    f"{name} on {task_name} has the same settings as {twin.method} on {twin.task}"
                )
    # A method that takes no training step in the target fits within any budget.
    spenders = [group for group in groups.values() if takes_target_steps(group.config)]
    for key, compared in (("n_timesteps", spenders), ("test", list(groups.values()))):
        if other := next((group for group in compared if group.config[key] != compared[0].config[key]), None):
            first, second = (f"{g.config[key]} for {g.method} on {g.task}" for g in (compared[0], other))
            raise InputError(
                f"runs that differ in {key} cannot be compared: it is {first}, and {second}. "
                "Set it for the whole study, and for no single method"
            )
    return Manifest(
        name=study.name,
        title=study.title or study.name,
        seeds=study.seeds,
        groups=list(groups.values()),
        references=study.reference or [next(iter(study.methods))],
        contrast=study.contrast,
        reference_returns={
            name: t.reference_returns for name, t in study.tasks.items() if t.reference_returns
        },
        goal_returns={name: t.goal_return for name, t in study.tasks.items() if t.goal_return is not None},
    )


def _group(study: StudyFile, name: str, task_name: str, trusted: bool) -> Group:
    method, task = study.methods[name], study.tasks[task_name]
    values = packaged_run(method.algo, task.env, study.quick)
    budget = {} if study.n_timesteps is None else {"n_timesteps": study.n_timesteps}
    for layer in (as_run(study.hyperparams), budget, as_run(method.hyperparams)):
        values = merge(values, layer)
    config = parse(RunConfig, merge(values, _inputs_used(method.algo, task, values["hyperparams"])))
    trainer = build_trainer(config, trusted)
    with closing(trainer.envs):
        facts, paths = describe_run(trainer), input_paths(trainer)
    resolved = trainer.config
    if "precision" in resolved.hyperparams:
        # As asked for and not as chosen here, so that a cell is the same cell on every machine.
        resolved.hyperparams["precision"] = config.hyperparams.get("precision", "auto")
    fields = {key: facts[key] for key in ("results_version", "files", "later_defaults")}
    return Group.of(name, task_name, resolved, borrowed=method.borrowed, paths=paths, **fields)


def _inputs_used(algo: str, task: Task, hyperparams: dict[str, Any]) -> dict[str, Any]:
    """A task may offer a simulator and logged simulator steps, of which each method takes what it can use."""
    usable = usable_inputs(algorithm_class(algo), hyperparams)
    if has_left_simulator(hyperparams) or (task.sim_data is not None and "sim_data" in usable):
        usable -= {"sim_env", "sim_env_kwargs"}
    return task.model_dump(include={"env", "env_kwargs", "target_data", *usable})
