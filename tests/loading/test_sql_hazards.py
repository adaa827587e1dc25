"""The scan of a SQL script checks table positions, and leaves syntax errors to the run."""

import pytest

from seeknal_dagster.formats.hazards.sql import scan_sql


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("FROM rows,\n'a.csv'", [(2, "file-access")]),
        ("FROM main.read_csv('a')", [(1, "file-access")]),
        ("SUMMARIZE $$https://example.com/a$$", [(1, "network-access")]),
        ("SELECT [lower(current_setting('a'))] AS b", [(1, "host-access")]),
        ("WITH getenv(a) AS (FROM rows) FROM getenv", []),
        ("SELECT a, query(b) FROM rows", []),
        ("SELECT (1", []),
        ("-- only a comment", [(1, "one-query")]),
    ],
)
def test_hazards_are_reported_with_their_lines(sql, expected):
    assert [(hazard.line, hazard.rule) for hazard in scan_sql(sql).hazards] == expected
