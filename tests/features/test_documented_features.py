import re

from tests.projects import REPOSITORY

_FILE_BLOCK = re.compile(r"^```\w+\n# (seeknal/\S+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_examples_run_as_written(project):
    for page in ("checks", "features"):
        for path, text in _FILE_BLOCK.findall((REPOSITORY / "docs" / f"{page}.md").read_text()):
            project.write_file(path, text)
    project.write_file("data/orders.csv", "id,amount,status\n1,5,paid\n")
    project.add_csv_source("labels", "customer_id,labelled_on\n1,2026-01-03\n")
    project.add_csv_source(
        "payments", "customer_id,day,applied_on,amount\n1,2026-01-02,2026-01-03,150\n"
    )
    project.run()
    assert project.query_output("training", "SELECT total FROM t") == [(150,)]
    assert list(project.read_types("entity.customer"))[2:] == ["largest", "spend"]
    assert "paid_sum_ratio_7d_30d" in project.read_types("habits")
    assert "amount_SUM0_6_SUM7_29" in project.read_types("trends")
