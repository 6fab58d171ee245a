"""The command that compares two commits."""

import shutil
import subprocess

import pytest

from results import compare

TASK = "MCWM/WalkerFriction-v5"


@pytest.mark.slow
def test_it_finds_the_one_method_that_an_edit_changes(tmp_path, capsys):
    for package in compare.PACKAGES:
        shutil.copytree(compare.ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__py*"))
    for name in (*compare.BUILD_FILES, ".gitignore"):
        shutil.copy(compare.ROOT / name, tmp_path)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "-C", tmp_path]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Before"]):
        subprocess.run([*git, *words], check=True)
    path = tmp_path / "mcwm_agents/agents/domain_classifier.py"
    path.write_text(path.read_text().replace("pair_loss + step_loss", "pair_loss + 1.000001 * step_loss"))

    assert not compare.compare("HEAD", None, ["darc", "target_sac"], [TASK], tmp_path)
    darc, sac, closing = capsys.readouterr().out.splitlines()
    assert "CHANGED" in darc and "RAISE ITS RESULTS VERSION" in darc
    assert sac.endswith("same") and closing == "These differ: darc."
    with pytest.raises(compare.Failure, match="cannot read nowhere"):
        compare.compare("nowhere", None, ["darc"], [TASK], tmp_path)


def test_a_moved_cell_is_a_difference_and_a_new_figure_is_not():
    old = compare.Outcome({"return": "1.0"}, "cell", 1)
    assert compare.verdict(old, old._replace(numbers={"return": "1.0", "new": "2"})) == (True, "same")
    assert compare.verdict(old, old._replace(cell="other")) == (False, "same; ANOTHER CELL in a study")
    assert not compare.verdict(old, "error: it failed")[0]
