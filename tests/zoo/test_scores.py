"""The report's figures across tasks, and the cost on the target."""

from functools import partial

import matplotlib
import numpy as np
import pytest
from reports import OUT, make, report, table
from runs import SETTINGS

from benchmarks.made_up import facts
from mcwm_agents.schema import parse
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.report import aggregates, curves, figures
from mcwm_agents.zoo.report.build import checked_studies
from mcwm_agents.zoo.run.train import train_run
from mcwm_agents.zoo.study.file import StudyFile, read_study
from mcwm_agents.zoo.study.plan import plan
from mcwm_envs import odrl

pytestmark = pytest.mark.usefixtures("scratch_folder")
DRAW = np.random.default_rng(0)
# Tasks of unlike levels, where a bootstrap that is not stratified would be far too wide. Rounding makes ties.
FIRST, SECOND = (DRAW.normal([10, 40, 50, 90], 12, (seeds, 4)).round(-1) for seeds in (7, 6))


@pytest.mark.filterwarnings("ignore")
def test_the_statistics_and_their_intervals_are_rliables():
    from rliable import library, metrics

    def agree(ours, theirs, slack):
        (value,), (ends,) = (found.values() for found in theirs)
        np.testing.assert_allclose(ours.value, np.squeeze(value))
        np.testing.assert_allclose([ours.low, ours.high], np.squeeze(ends), atol=slack)

    np.random.seed(0)  # noqa: NPY002 (rliable draws from the global generator)
    for name in ("iqm", "median", "mean"):
        own, other = getattr(aggregates, name), getattr(metrics, f"aggregate_{name}")
        theirs = library.get_interval_estimates({"": FIRST}, lambda s, f=other: np.array([f(s)]), reps=1_500)
        agree(aggregates.stratified_bootstrap(own, FIRST), theirs, 0.75)
    thresholds = np.array([0, 10, 45, 90])
    ours = aggregates.stratified_bootstrap(partial(aggregates.profile, thresholds=thresholds), FIRST)
    agree(ours, library.create_performance_profile({"": FIRST}, thresholds, reps=1_000), 0.04)
    theirs = library.get_interval_estimates(
        {"": (FIRST, SECOND)}, metrics.probability_of_improvement, reps=400
    )
    agree(aggregates.stratified_bootstrap(aggregates.improvement, FIRST, SECOND), theirs, 0.03)


def test_scores_are_scaled_by_task_and_pooled_over_what_is_finished(no_figures):
    returns = {
        ("A", "ours"): [10, 20, 30],
        ("B", "ours"): [400, 1000, None],
        ("C", "ours"): [5, 5, 5],
        ("A", "theirs"): [20, 0, 0],
        ("B", "theirs"): [0, 0, 0],
        ("C", "theirs"): [None] * 3,
    }

    def outcome(cell):
        value = returns[cell.group.task, cell.group.method][cell.seed]
        return None if value is None else facts(value)

    make(outcome, tasks="ABC", reference_returns={"A": (-10, 90)})
    text = report()
    assert "| A | ours | 3 | 30.0 ± 10.0 | −10.0 | 90.0 | the study file |" in text
    assert "| B | ours | 2 | 70.0 ± 42.4 | 0.0 | 1,000.0 | worst and best run |" in text
    ours = table("aggregates")[0]
    # Its scores on A and B, for seeds 0 and 1, are 20, 30, 40 and 100.
    assert [float(ours[key]) for key in ("seeds", "tasks", "iqm", "mean")] == [2, 2, 35, 47.5]
    # On A it wins 4 of 6 pairs and ties 1, and on B it wins all.
    assert float(table("improvement")[0]["probability"]) == pytest.approx((4.5 / 6 + 1) / 2)


def test_steps_to_a_goal_count_the_seeds_that_never_reach_it(no_figures, capsys):
    """A made-up curve reaches k eighths of its last return after 10,000·(k + 1) steps."""
    lasts = {"ours": [800, 400, 100], "theirs": [800, 100, 100]}

    def outcome(cell):
        zero_shot = {"return_mean": 50, "violations_mean": 0, "target_access": 1_000}
        own = {"zero_shot": zero_shot} if cell.group.method == "ours" else {}
        return facts(lasts[cell.group.method][cell.seed], train_violations=10 * cell.seed, **own)

    make(outcome, goal_returns={"A": 200})
    assert "| A | ours | 3 | 50.0 ± 0.0 | 200.0 | 2 | 50,000 | 10 ± 10 |" in (text := report())
    assert "| A | theirs | 3 | – | 200.0 | 1 | not reached | 10 ± 10 |" in text
    report("--goal", "A=50", "900")
    assert [row["steps"] for row in table("cost")] == ["1000", "50000"]
    for bad, message in (("B=1", "unknown task 'B'"), ("high", "expected a return")):
        assert main(["report", str(OUT), "--goal", bad]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(("leader", "scale"), [(2, "linear"), (30, "asinh")])
def test_seventeen_curves_lie_five_to_a_panel_and_a_leader_flattens_none(leader, scale):
    methods = {f"m{k}": {"gamma": k / 20} for k in range(17)}
    make(lambda cell: facts(100.0 * (leader if cell.group.method == "m0" else 1)), methods, seeds=[0])
    with matplotlib.rc_context(figures.STYLE):
        panels = next(curves.pictures(checked_studies(OUT)[0][0])).figure.axes
    names = [[text.get_text() for text in axes.get_legend().get_texts()] for axes in panels]
    assert [name for row in names for name in row] == list(methods) and max(map(len, names)) <= 5
    assert {axes.get_yscale() for axes in panels} == {scale}
    bottom, top = (panels[0].transScale + panels[0].transLimits).transform([(0, 0), (0, 100)])[:, 1]
    assert top - bottom > 0.25


def test_the_odrl_study_has_every_task_and_its_protocol():
    study = read_study("odrl")
    assert [task.env for task in study.tasks.values()] == list(odrl.TASKS)
    assert (study.n_timesteps, study.methods["par"].hyperparams["sim_ratio"]) == (100_000, 10)


def test_a_study_on_an_odrl_task_has_its_scores_and_a_method_without_target_steps(no_figures):
    task = "MCWM/ODRL-Hopper-morph-foot-easy-v5"
    settings = {
        "pooled_sac": SETTINGS["pooled_sac"],
        "randomized_sac": SETTINGS["randomized_sac"] | {"n_timesteps": 100},
    }
    methods = {algo: {"hyperparams": own | {"test": {"episodes": 1}}} for algo, own in settings.items()}
    planned = plan(
        parse(
            StudyFile,
            {"name": "made-up", "tasks": [task], "seeds": [0], "methods": methods, "n_timesteps": 80},
        )
    )
    planned.store(OUT)
    for cell in planned.cells():
        train_run(cell.config, OUT / cell.folder)
    text = report()
    assert "at most 80 training steps on the target" in text and "compare only roughly" in text
    for result, score in zip(table("results"), table("scores"), strict=True):
        assert float(score["score_mean"]) == pytest.approx(
            100 * (float(result["return_mean"]) + 26.34) / 3260.64
        )
    assert [float(row["target_train_mean"]) for row in table("access")] == [80, 0]
