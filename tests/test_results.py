"""The reference studies, and the pages that are written from their records."""

import json
import re

import pytest

from benchmarks import made_up
from mcwm_agents.errors import InputError
from mcwm_agents.zoo.report import build
from mcwm_agents.zoo.study.file import read_study
from mcwm_agents.zoo.study.manifest import read_manifest
from mcwm_agents.zoo.study.plan import plan
from mcwm_agents.zoo.study.runner import own_cells
from results import authors, paper, publish, scarce

MANIFESTS = {name: read_manifest(publish.RECORDS / f"{name}.study.json") for name in publish.STUDIES}


def test_the_pages_are_what_the_records_say():
    pages, pictures = publish.written()
    assert pages == {
        name: (publish.ROOT / name).read_text("utf-8") for name in (publish.README, publish.PAGE)
    }
    assert set(pictures) == {publish.CURVES, publish.SCARCE}
    assert all((publish.ROOT / name).exists() for name in pictures)


def test_the_headline_picture_draws_each_seed_and_their_mean():
    (study,), _ = build.checked_studies(publish.RECORDS, ["scarce"])
    drawn = scarce.picture(study).figure.axes
    assert [label.get_text() for label in drawn[0].get_yticklabels()] == list(study.methods)
    for group in MANIFESTS["scarce"].groups:
        paths = sorted((publish.RECORDS / group.folder).glob("seed-*/summary.json"))
        runs = [json.loads(path.read_text()) for path in paths]
        column = [axes.get_title() for axes in drawn].index(group.task)
        place = study.methods.index(group.method)
        for axes, values in (
            (drawn[column], [run["test"]["return_mean"] for run in runs]),
            (drawn[column + len(study.tasks)], [run["train_violations"] for run in runs]),
        ):
            dots = [x for line in axes.lines for x, y in line.get_xydata() if round(y) == place]
            bars = [bar.get_width() for bar in axes.patches if round(bar.get_center()[1]) == place]
            assert dots == values and bars == [pytest.approx(sum(values) / len(values))]


def test_the_opening_counts_the_verdicts_of_its_tables():
    page = (publish.ROOT / publish.PAGE).read_text("utf-8")
    rows = [
        line.split(" | ") for line in page.split("### Beside the authors")[1].split("###")[0].splitlines()
    ]
    verdicts = [row[5] for row in rows if len(row) > 5 and row[5] in ("agrees", "differs")]
    stated = re.search(r"Of the (\d+) returns .*?(\d+) agree", page)
    assert list(map(int, stated.groups())) == [len(verdicts), verdicts.count("agrees")]
    table = page.split("### Beside the paper")[1].split("###")[0]
    counts = [table.count(f"| {verdict} |\n") for verdict in ("agrees", "disagrees", "unresolved")]
    stated = re.search(r"Of our (\d+) contrasts .*?(\d+) agrees?, (\d+) disagrees? and (\d+)", page)
    assert list(map(int, stated.groups())) == [sum(counts), *counts]


def test_the_studies_share_their_cells_and_run_each_once():
    manifests = MANIFESTS.values()
    own = [[cell.folder for cell in own_cells(manifest)] for manifest in manifests]
    assert list(map(len, own)) == [72, 60, 9, 9, 6, 2, 3]
    everything = {cell.folder for manifest in manifests for cell in manifest.cells()}
    assert sorted(everything) == sorted(folder for folders in own for folder in folders)
    assert {seed for manifest in manifests for seed in manifest.seeds} == {101, 102, 103}


def test_every_record_belongs_to_a_published_study():
    planned = {publish.RECORDS / cell.folder for study in MANIFESTS.values() for cell in study.cells()}
    assert {path.parent for path in publish.RECORDS.glob("*/*/seed-*/summary.json")} <= planned


@pytest.mark.parametrize("name", publish.STUDIES)
def test_a_studys_file_plans_its_published_cells(name):
    planned = plan(read_study(str(publish.ROOT / f"results/studies/{name}.yml")))
    assert [group.folder for group in planned.groups] == [group.folder for group in MANIFESTS[name].groups]


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ((1, 2), (5, 9), "agrees"),
        ((-2, -1), (-9, -1.5), "agrees"),
        ((-2, -1), (5, 9), "disagrees"),
        ((5, 9), (-1, 2), "disagrees"),
        ((-1, 2), (5, 9), "disagrees"),
        ((1, 9), (-1, 2), "unresolved"),
        ((-1, 6), (5, 9), "unresolved"),
        ((-1, 1), (-1, 1), "unresolved"),
        (None, (5, 9), "unresolved"),
        ((-1, 2), paper.ABOVE_ZERO[1:], "unresolved"),
        ((-2, -1), paper.ABOVE_ZERO[1:], "disagrees"),
        ((1, 2), paper.UNRESOLVED[1:], "unresolved"),
    ],
)
def test_agreement_with_the_paper(ours, theirs, verdict):
    direction = 0 if ours is None else (ours[0] > 0) - (ours[1] < 0)
    assert paper.agreement(direction, ours, theirs) == verdict


@pytest.mark.parametrize(
    ("seeds", "mean", "verdict"),
    [(3, 104.2, "agrees"), (3, 104.4, "differs"), (3, 95.6, "differs"), (2, 900, "too few seeds")],
)
def test_agreement_with_the_authors_figures(seeds, mean, verdict):
    # Our standard error is 1 and theirs 0, so the bound is Student's for two degrees of freedom: 4.303.
    ours = {"seeds": seeds, "return_mean": mean, "return_sd": 3**0.5}
    assert authors.agreement(ours, {"seeds": 10, "return_mean": 100, "return_sd": 0}, "return") == verdict


def outcome(cell):
    """MC-WM is 100 above each control but DARC. Simulator SAC has no runs, and stock SAC only four."""
    group = cell.group
    late = (group.task, cell.seed) != ("Ant", 101) and group.task != "HalfCheetah"
    if group.method == "sim_sac" or (group.method == "sac" and late):
        return None
    mean = {"mcwm_plus": 900, "mcwm": 300, "forced direct": 300, "darc": 350}.get(group.method, 200)
    in_simulator = group.config["hyperparams"].get("env_is_simulator")
    steps = {"simulator" if in_simulator else "target_train": group.config["n_timesteps"]}
    return made_up.facts(
        mean + cell.seed,
        route={"tuned_risk": 0.3} if mean == 900 else {},
        train_violations=12,
        access={"target_train": 0, "target_validation": 1_500} | steps,
        provenance={"results_version": group.results_version, "later_defaults": group.later_defaults},
    )


def test_publishing_writes_the_figures_and_refuses_an_edited_record(tmp_path):
    records, page, readme = tmp_path / "records", tmp_path / publish.PAGE, tmp_path / publish.README
    for manifest in MANIFESTS.values():
        made_up.write(records, manifest, outcome)
    (tmp_path / publish.CURVES).parent.mkdir(parents=True)
    for path in (page, readme):
        path.write_text(f"Above.\n{publish.START}\nstale\n{publish.END}\nBelow.\n")
    publish.publish(records, tmp_path)

    front = readme.read_text(encoding="utf-8")
    assert "| Method | HalfCheetah, 3 seeds | Walker, 3 seeds | Ant, 1 to 3 seeds |" in front
    assert "| mcwm\\_plus | 1,002 ± 1 (1.00) | 1,002 ± 1 (1.00) | 1,002 ± 1 (1.00) |" in front
    assert "| sac | 302 ± 1 (1.00) | – | 301 (1.00) |" in front
    assert "58 of 72 runs" in front and front.count("runs are finished") == 1 and "sim" not in front
    few_steps, full_budget = front.split("### After 50,000 training steps on the target")
    assert "| mcwm\\_plus | 1,002 ± 1 (12) |" in few_steps
    assert "| finetune\\_sac | 302 ± 1 (1.00) |" in full_budget
    text = page.read_text(encoding="utf-8")
    assert text.startswith("Above.\n") and text.endswith("\nBelow.\n") and "stale" not in text
    plain, by_100 = text.replace("\\", ""), "100.0 [100.0, 100.0] | 3"
    for line in (
        "58 of 72 runs are finished",
        "| Walker | mcwm_plus | 3 | 1,002.0 ± 1.0 |",
        "| Walker | darc | 3 | 452 ± 1 | 252 ± 138 | differs | 1.00 ± 0.00 | 17.26 ± 19.03 | differs |",
        f"| Walker | target_sac | return | 133.4 [67.6, 197.9] | {by_100} | agrees |",
        f"| Walker | mbpo | return | 43.9 [−32.2, 120.4] | {by_100} | unresolved |",
        "| Ant | darc | return | above 0 | −50.0 [−50.0, −50.0] | 3 | disagrees |",
        f"| Ant | its unselected route | return | 1,529.9 [426.9, 2,833.1] | {by_100} | agrees |",
        "| HalfCheetah | mcwm_plus − mcwm | 3 | 600.0 [600.0, 600.0] |",
        "Scarce steps: 60 of 60 runs are finished",
        "| Ant | mcwm_sysid | 3 | 302 ± 1 | 1.00 ± 0.00 | 12 ± 0 | 2,000 | 1,500 | 50,000 | – |",
        "| Ant | mcwm_sysid − mcwm_plus | 3 | −700.0 [−700.0, −700.0] |",
        "| Walker | finetune_sac | 3 | 302.0 ± 1.0 |",
        "| Walker | mcwm_plus − finetune_sac | 3 | 700.0 [700.0, 700.0] |",
        "| HalfCheetah | mcwm − target_sac, two updates | 3 | 100.0 [100.0, 100.0] |",
        "| Hopper | par | 3 | 302 ± 1 | 2,922 |",
        "| Ant | mcwm | 3 | 3 | exact |\n| Walker | mcwm | 1 | 1 | exact |",
    ):
        assert line in plain
    assert "sim_sac" not in plain and "mcwm − target_sac |" not in plain
    assert plain.count("percentile-bootstrap") == plain.count("| Walker | mcwm_plus | 3 | 1,002.0") == 1
    assert "(docs/pictures/scarce.png)" in front and "(pictures/scarce.png)" in text
    for picture in (publish.CURVES, publish.SCARCE):
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")

    path = next(records.rglob("summary.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"updates": 1}))
    with pytest.raises(InputError, match="altered record"):
        publish.publish(records, tmp_path)
    assert page.read_text(encoding="utf-8") == text
