"""What --overwrite replaces in a folder, and what it leaves."""

from pathlib import Path

import pytest
from samples import untimed

RULES = "rules", "rows.csv", "--target", "y", "--max-rules", 2, "--out", "june"
TUNE = "tune", "rows.csv", "--target", "y", "--trials", 1, "--out", "june", "--overwrite"


@pytest.fixture
def rows(cli):
    untimed(400).write_csv("rows.csv")


def test_a_report_leaves_the_model_and_a_new_model_leaves_no_stale_sql(cli, rows):
    assert cli(*RULES).code == 0
    model = Path("june/model.stayfit").read_bytes()
    assert cli("drift", "rows.csv", "rows.csv", "--out", "june", "--overwrite").code == 0
    assert cli("explain", "june/model.stayfit", "rows.csv", "--out=june", "--overwrite").code == 0
    assert Path("june/model.stayfit").read_bytes() == model
    assert Path("june/rules.sql").exists()
    assert cli(*TUNE).code == 0
    names = {path.name for path in Path("june").iterdir()}
    assert names == {"model.stayfit", "report.html", "report.json", "report.md"}


def test_sql_that_came_with_no_model_is_the_users_own(cli, rows):
    Path("june").mkdir()
    Path("june/rules.sql").write_text("mine")
    assert cli(*TUNE).code == 0
    assert Path("june/rules.sql").read_text() == "mine"
