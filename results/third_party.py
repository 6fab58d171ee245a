"""Our baselines on one of ODRL's tasks, beside the figures of someone else's runs."""

from mcwm_agents.zoo.report.tables import NAMES, Table, figure, spread

# Hopper's kinematic task `legjnt` at `easy`, after 50,000 target steps.
RETURNS = {"pooled_sac": 3333, "par": 2922, "vgdf": 3338}
CAPTION = (
    "The third party's returns are means over five seeds of the unpublished TensorBoard logs in the "
    "repository shivambhagat79/off-dynamics-rl, a fork of ODRL. They are from Gym's v3 Hopper. Our "
    "`pooled_sac` has the SAC settings of `mcwm_plus` and not ODRL's, and our `par` and `vgdf` "
    "[differ in details](baselines.md#the-published-three), so the two columns compare only roughly."
)


def comparison(results: Table) -> Table:
    rows = [row | {"theirs": RETURNS[row["method"]]} for row in results.rows]
    columns = [*NAMES, spread("Return", "return", ",.0f"), figure("The third party's", "theirs", ",.0f")]
    return Table("third-party", "One of ODRL's tasks", CAPTION, columns, rows)
