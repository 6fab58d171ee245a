"""The authors' own test figures, from their public result files, and ours beside them."""

import csv
from pathlib import Path

from scipy.stats import ttest_ind_from_stats

from mcwm_agents.zoo.report.statistics import LEAST_SEEDS, LEVEL
from mcwm_agents.zoo.report.tables import NAMES, Column, Row, Table, spread, words

FIGURES = Path(__file__).with_suffix(".csv")
MEASURES = {"return": ",.0f", "violations": ".2f"}
CAPTION = (
    "The authors' columns are Zhang and Zheng's means ± SDs over ten seeds. They come from their result "
    "files, in `data/external/MC-WM/paper/generated/` of the repository erzhu419/Thesis at commit ae102dd. "
    "The authors ran MuJoCo 3.2.7 and Gymnasium 1.2.0, and Ant's physics has changed since. A cell agrees if "
    "Welch's test finds no difference at the 5% level. With three seeds of ours, that test misses all but "
    "large differences."
)


def _theirs() -> dict[tuple[str, str], Row]:
    with FIGURES.open(encoding="utf-8", newline="") as file:
        return {
            (row.pop("task"), row.pop("method")): {name: float(value) for name, value in row.items()}
            for row in csv.DictReader(file)
        }


def agreement(ours: Row, theirs: Row, measure: str) -> str:
    if ours["seeds"] < LEAST_SEEDS:
        return "too few seeds"
    names = f"{measure}_mean", f"{measure}_sd", "seeds"
    test = ttest_ind_from_stats(*(row[name] for row in (ours, theirs) for name in names), equal_var=False)
    return "agrees" if test.pvalue >= LEVEL else "differs"


def comparison(results: Table) -> Table:
    """Of the rows in `results` that the authors have too."""
    theirs = _theirs()
    rows = [
        ours
        | {f"their_{name}": value for name, value in own.items()}
        | {f"{measure}_verdict": agreement(ours, own, measure) for measure in MEASURES}
        for ours in results.rows
        if (own := theirs.get((ours["task"], ours["method"])))
    ]
    columns: list[Column] = [*NAMES]
    for measure, form in MEASURES.items():
        columns += [
            spread(measure.capitalize(), measure, form),
            spread("The authors'", f"their_{measure}", form),
            words("Verdict", f"{measure}_verdict"),
        ]
    return Table("authors", "Beside the authors' figures", CAPTION, columns, rows)
