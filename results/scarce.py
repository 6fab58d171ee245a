"""The table of the study with scarce steps: what each method earned, broke and used."""

from mcwm_agents.zoo.report import tables
from mcwm_agents.zoo.report.collect import Study
from mcwm_agents.zoo.report.tables import NAMES, Table, figure, spread

STEPS = {
    "target_train": "Target steps",
    "target_validation": "Validation steps",
    "simulator": "Simulator steps",
    "simulator_fit": "Steps of the fit",
}


def table(study: Study) -> Table:
    paths = {
        "return": "test.return_mean",
        "violations": "test.violations_mean",
        "training": "train_violations",
    }
    rows = [
        row for row, _ in tables.summaries(study, None, **paths, **{name: f"access.{name}" for name in STEPS})
    ]
    columns = [
        *NAMES,
        spread("Return", "return", ",.0f"),
        spread("Violations", "violations", ".2f"),
        spread("Training violations", "training", ",.0f"),
        *(figure(header, f"{name}_mean", ",.0f") for name, header in STEPS.items()),
    ]
    caption = (
        "The test return and the violations in a test episode, then the total violations during training "
        "on the target, each as the mean ± SD over training seeds. The steps are means over seeds. Both "
        "sides are MuJoCo, which flatters calibration."
    )
    return Table("scarce", "Scarce steps", caption, columns, rows)
