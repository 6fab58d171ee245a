"""The report, on made-up records whose answers are known."""

import html
import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from reports import METHODS, OUT, make, report, table
from runs import train

from benchmarks import verdicts
from benchmarks.made_up import facts, manifest, write
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.report import curves, figures, statistics
from mcwm_agents.zoo.report.collect import find_records, find_studies

pytestmark = pytest.mark.usefixtures("scratch_folder")


def test_means_sample_sds_and_missing_cells(no_figures):
    returns = {"ours": [1.0, 2.0, 6.0, None], "theirs": [None, None, None, 7.0], "none": [None] * 4}

    def outcome(cell):
        value = returns[cell.group.method][cell.seed]
        return value and facts(value * (1 if cell.group.task == "A" else 1000), cell.seed)

    make(outcome, METHODS | {"none": {"gamma": 0.8}}, ("A", "B"), range(4))
    text = report()
    assert "8 of 24 runs are finished, and 16 missing" in text
    assert "| A | ours | 3 | 3.0 ± 2.6 | 1.00 ± 1.00 | 1,000 ± 0 | 3 |" in text
    assert "| B | theirs | 1 | 7,000.0 | 3.00 | 1,000 | 0 to 2 |" in text
    assert "| A | none | 0 | missing | missing | missing | 0 to 3 |" in text
    assert float(table("results")[0]["return_sd"]) == pytest.approx(7**0.5)
    assert {row["return_verdict"] for row in table("contrasts")} == {"missing"}
    assert [row["status"] for row in table("runs")].count("missing") == 16


def test_the_interval_is_the_percentile_of_all_resamples():
    differences = [-1.0, 0.5, 2.0, 3.5, 4.0, 11.0]
    exact = np.mean(list(itertools.product(differences, repeat=6)), axis=1)
    assert statistics.interval(differences) == pytest.approx(np.quantile(exact, [0.025, 0.975]), abs=0.1)
    assert statistics.interval(differences) == statistics.interval(differences)
    assert (statistics.interval([3.0]), statistics.interval([3.0, 3.0])) == (None, (3, 3))
    assert statistics.interval([0.1 + 0.2 - 0.3, 1.0]) == (0, 1)


@pytest.mark.parametrize(
    ("contrast", "sign"), [("reference minus method", 1), ("method minus reference", -1)]
)
def test_contrasts_pair_by_seed_and_name_a_direction_only_if_zero_is_excluded(contrast, sign, no_figures):
    gaps = {"ours": [0] * 6, "worse": [-2] * 6, "mixed": [5, -5, 5, -5, 5, -5], "equal": [0] * 6}

    def outcome(cell):
        # Seeds differ far more than methods, so only pairing can resolve the gap.
        gap = gaps[cell.group.method][cell.seed]
        return (
            None if (cell.group.method, cell.seed) == ("worse", 1) else facts(1e3 * cell.seed + gap, 9 + gap)
        )

    make(
        outcome,
        {name: {"batch_size": 8 + k} for k, name in enumerate(gaps)},
        seeds=range(6),
        contrast=contrast,
    )
    report()
    worse, mixed, equal = table("contrasts")
    assert (worse["first"], worse["second"]) == ("ours", "worse")[::sign]
    assert [float(worse[f"return_{key}"]) for key in ("pairs", "mean", "low", "high")] == [5, *[2 * sign] * 3]
    assert (worse["return_verdict"], worse["violations_verdict"]) == ("favourable", "unfavourable")[::sign]
    assert {row[f"{m}_verdict"] for row in (mixed, equal) for m in ("return", "violations")} == {"unresolved"}


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("scores", verdicts.SCORES)
def test_equal_methods_get_a_verdict_no_more_often_than_its_level(scores, seeds):
    # 5%, and three standard errors of a rate over 1,000 studies.
    assert verdicts.rate(scores, seeds, gap=0, studies=1_000) < 0.071


@pytest.mark.parametrize(("seeds", "gap"), [(3, 6), (5, 3), (10, 2)])
def test_a_real_gap_is_found(seeds, gap):
    assert verdicts.rate("normal", seeds, gap, studies=100) > 0.8


def test_an_interval_that_excludes_zero_is_no_verdict_by_itself(no_figures):
    """The differences 1, 2 and 6 have t = 1.96, where two degrees of freedom ask for 4.30."""
    make(lambda cell: facts([1.0, 2.0, 6.0][cell.seed] * (cell.group.method == "ours")))
    assert "| 3.0 \\[1.0, 6.0\\] | unresolved |" in report()
    half = 4.3027 * (7 / 3) ** 0.5
    assert statistics.t_interval([1, 2, 6]) == pytest.approx((3 - half, 3 + half), abs=1e-3)


def test_unmeasured_violations_are_not_zero():
    make(lambda cell: facts(10.0 * (cell.group.method == "ours") + cell.seed, None), seeds=range(4))
    text = report()
    assert "| 10.0 \\[10.0, 10.0\\] | favourable | – | not measured |" in text
    assert table("results")[0]["violations_mean"] == ""
    assert not list(OUT.glob("report/figures/*tradeoff*"))


def routed(cell, spoilt=False):
    """Even seeds choose the direct route, which earns 10 more on them and 4 less on odd ones."""
    route = cell.group.config["hyperparams"]["route"]
    selected = ("direct", "residual")[cell.seed % 2] if route == "auto" else route
    mean = 100.0 + (selected == "direct") * (10, -4)[cell.seed % 2]
    support = [["a", "b"], ["b", "c"], ["a", "b", "c", "d"]][cell.seed]
    changes = {"route": {"selected": selected, "forced": route != "auto"}, "residual": {"support": support}}
    return facts(mean, **changes, curves_checksum="other" if spoilt else "same")


ROUTES = {"auto": {}, "direct": {"route": "direct"}, "residual": {"route": "residual"}}


def test_routing_the_exact_match_and_the_unselected_route(no_figures):
    make(routed, ROUTES | {"unrelated": {"route": "direct", "gamma": 0.5}})
    assert "fails" not in report()
    assert [(row["direct"], row["residual"]) for row in table("routing")][:3] == [
        ("2", "1"),
        ("3", "0"),
        ("0", "3"),
    ]
    assert table("exact-match") == [
        {"task": "A", "method": "auto", "seeds": "3", "identical": "3", "verdict": "exact"}
    ]
    last = table("contrasts")[-1]
    assert (last["second"], float(last["return_mean"])) == ("its unselected route", 8)
    assert float(table("residual")[0]["jaccard"]) == pytest.approx((1 / 3 + 1 / 2 + 1 / 2) / 3)
    assert "| A | auto | 3 | 0.500 ± 0.000 | 0.100 | 0.900 | 10.0% ± 0.0% |" in report()
    assert "| A | auto | 3 | 50,000 | 40,000 | 20,000 | 50,000 |" in report()

    make(lambda cell: routed(cell, (cell.group.method, cell.seed) == ("residual", 1)), ROUTES)
    assert "exact-match check fails" in report()
    assert table("exact-match")[0]["verdict"] == "DIFFERS: seed 1 (curves_checksum)"


def refusal(capsys):
    assert main(["report", str(OUT)]) == 2
    assert not (OUT / "report").exists()
    return capsys.readouterr().err


def other_seeds():
    test = facts(1.0)["test"]
    return {"episodes": [episode | {"seed": episode["seed"] + 1} for episode in test["episodes"]]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"provenance": {"results_version": {"agent": 2}}}, "agent version drift: 2 in"),
        (
            {"provenance": {"results_version": {"task": "1 then 2"}}},
            "task version drift: 1 then 2 within the run",
        ),
        ({"provenance": {"versions": {"mujoco": "3.5.0"}}}, "physics version drift: mujoco 3.5.0"),
        ({"provenance": {"files": {"sim_data": "b"}}}, "sim_data's input file drift"),
        ({"access": {"target_train": 49_000}}, "budget drift"),
        ({"test": other_seeds()}, "evaluation seeds drift: 20001 to 20020"),
        ({"test": {"return_mean": 2.0}}, "not that of its episodes"),
        ({"test": {"episodes": None}}, "no valid test.episodes"),
        ({"format_version": 2}, "format version 2"),
    ],
)
def test_drift_in_one_record_is_refused_by_name(changes, message, capsys):
    usual = {"provenance": {"files": {"sim_data": "a"}}}
    odd = ("theirs", 1)
    folders = make(
        lambda cell: facts(1.0, **usual | (changes if (cell.group.method, cell.seed) == odd else {}))
    )
    error = refusal(capsys)
    assert message in error and str(folders[odd]) in error and len(error.splitlines()) == 1


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("summary.json", '"direct_risk": 0.1', '"direct_risk": 0.01', "does not match its checksum"),
        ("summary.json", "{", "", "is damaged"),
        ("config.yml", "gamma: 0.9", "gamma: 0.8", "not the config that its run had"),
        ("config.yml", "seed: 1\n", "seed: 7\n", "of different runs"),
    ],
)
def test_an_altered_record_is_refused(name, old, new, message, capsys):
    folder = make()["theirs", 1]
    edit(folder / name, old, new)
    assert message in (error := refusal(capsys)) and str(folder) in error


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        (("ours", 1), OUT / "backup", "duplicate record"),
        (("ours", 1), ("ours", 2), "holds the run of seed 1"),
        (("ours", 1), ("theirs", 1), "config drift: gamma is 0.99"),
    ],
)
def test_a_copied_record_is_refused(source, destination, message, capsys):
    folders = make()
    shutil.copytree(folders[source], folders.get(destination, destination), dirs_exist_ok=True)
    assert message in refusal(capsys)


def test_shards_in_separate_folders_merge_and_a_cell_in_two_is_a_duplicate(no_figures, capsys):
    for shard in (0, 1):
        write(
            OUT / str(shard),
            manifest(METHODS, ["A"], [0, 1]),
            lambda c, s=shard: facts(1.0) if c.seed == s else None,
        )
    assert "4 of 4 runs" in report()
    shutil.rmtree(OUT / "report")
    write(OUT / "0", manifest(METHODS, ["A"], [0, 1]), lambda cell: facts(1.0))
    assert "duplicate record" in refusal(capsys)


def test_what_is_no_reason_to_refuse_is_noted(no_figures):
    make(methods={"older": {"gamma": 0.5}})
    provenance = {1: {"precision": "bfloat16", "code_fingerprint": "edited"}, 2: {"inexact_resumes": [7]}}
    folders = make(
        lambda cell: facts(1.0, provenance={"precision": "float32"} | provenance.get(cell.seed, {}))
    )
    path = folders["ours", 0] / "summary.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "checksum"}))
    text = report()
    for note in (
        "3 of the records belong to no",
        "1 of the records have no checksum",
        "2 of the records were resumed",
    ):
        assert note in text
    assert "differ in precision: bfloat16, float32" in text


@pytest.mark.slow
def test_a_folder_of_runs_made_by_hand(no_figures, capsys):
    for name, algo, more in (
        ("a", "mcwm", []),
        ("b", "target_sac", []),
        ("c", "target_sac", ["--seed", "1"]),
    ):
        assert train(algo, OUT / name, *more) == 0
    for route in ("direct", "residual"):
        assert train("mcwm", OUT / route, "--route", route) == 0
    text = report()
    assert (
        "5 of 8 runs" in text and "| mcwm − target\\_sac | 1 |" in text and "| mcwm | 1 | 1 | exact |" in text
    )
    shutil.rmtree(OUT / "report")

    for seed, settings, message in (
        (2, {"gamma": 0.5}, "config drift: gamma is 0.5"),
        (2, {"validation": {"episodes": 2}}, "validation seeds drift"),
        (1, {"gamma": 0.5}, "config drift"),
        (1, {}, "duplicate record"),
    ):
        assert train("target_sac", OUT / "d", "--seed", str(seed), **settings) == 0
        assert message in refusal(capsys)
        shutil.rmtree(OUT / "d")
    assert train("mbpo", OUT / "d", "--hyperparams", "test.first_seed:5") == 0
    assert "evaluation seeds drift: 5 to 7" in refusal(capsys)


NASTY = [
    "<script>alert(1)</script>",
    r"_a_ $\frac{$ & 5% #1 ~^|",
    "=SUM(A1) [x](y) *b* `c` --",
    "{{7*7}} &amp;",
]


def test_names_stay_plain_text_in_every_format():
    methods = {name: {"batch_size": 8 + k} for k, name in enumerate(NASTY)}
    make(methods=methods, tasks=[NASTY[1]], title=NASTY[0])
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(report())
    page = (OUT / "report/report.html").read_text()
    for text in (page, markdown):
        cells = {html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", text)}
        assert set(NASTY) <= cells and "<script" not in text
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^#][^"]*)"', page))
    assert page.count("<img") == len(list(OUT.glob("report/figures/*.pdf"))) == 5
    assert [row["method"] for row in table("results")] == [*NASTY[:2], f"'{NASTY[2]}", NASTY[3]]
    latex = (OUT / "report/tables/made-up-results.tex").read_text()
    escaped = r"\_a\_ \$\textbackslash{}frac\{\$ \& 5\% \#1 \textasciitilde{}\textasciicircum{}\textbar{}"
    assert escaped in latex and "<" not in latex


def test_the_figures_draw_the_records():
    make(
        lambda cell: facts(80.0 * (cell.seed + 1), float(cell.seed)), {"_ours": {}, "theirs": {"gamma": 0.9}}
    )
    (study,) = find_studies(OUT, find_records(OUT))
    pictures = *curves.pictures(study), *figures.pictures(study, statistics.contrasts(study))
    drawn = {picture.key: picture.figure for picture in pictures}
    axes = drawn["curves"].axes[0]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [(10_000 * (k + 1), 20 * k) for k in range(1, 9)])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(160 + 80)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_ours", "theirs"]
    assert drawn["tradeoff"].axes[0].lines[1].get_xydata().tolist() == [[1, 160]]
    assert drawn["risks"].axes[0].lines[0].get_xydata().tolist() == [[0.1, 0.2]]


def test_a_report_replaces_its_own_files_and_no_others(no_figures, capsys):
    make(routed, ROUTES)
    report()
    (OUT / "report/tables/mine.csv").write_text("mine")
    make()
    report()
    assert not list(OUT.glob("report/tables/*exact*")) and (OUT / "report/tables/mine.csv").exists()
    Path("report.tex").write_text("my paper")
    assert main(["report", str(OUT), "--out", "."]) == 2
    assert Path("report.tex").read_text() == "my paper"


@pytest.mark.parametrize(("words", "message"), [("nowhere", "not a folder"), (".", "no finished run")])
def test_nothing_to_report(words, message, capsys):
    assert main(["report", words]) == 2
    assert message in capsys.readouterr().err


def test_a_report_does_not_load_torch(pytestconfig):
    code = "import sys, mcwm_agents.zoo.report.build; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath) == b"False\n"
