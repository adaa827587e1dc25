"""The JSON of a commit is a stored format, so no rename of an attribute may change it."""

import json

from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.results import CheckResult
from seeknal_dagster.storage.commit_records import parse_commit, serialize_commit
from seeknal_dagster.storage.commits import (
    BatchOrigin,
    ColumnBounds,
    Commit,
    Part,
    StoredTable,
    Version,
)
from seeknal_dagster.storage.tables import Column

CHECK_RECORD = {
    "name": "positive",
    "port": "detail",
    "passed": False,
    "blocking": False,
    "message": "1 of 2 rows has n below 0.",
    "violations": 1,
    "sample_columns": ["n"],
    "sample": [["-1"]],
}
TABLE_RECORD = {
    "schemas": [[["n", "DOUBLE"]]],
    "parts": [["0000000002-ab", "v1", "f", 300, 2, 0, ["n"], [["n", "-1", "4", False]]]],
    "preview": [["-1"]],
    "unified_columns": [["n", "VARCHAR"]],
}
COMMIT_RECORD = {
    "format": 2,
    "is_deleted": False,
    "node": "transform.t",
    "sequence": 2,
    "time_ns": 5,
    "tables": {"t": TABLE_RECORD},
    "fingerprint": {"code": "c"},
    "not_reusable": "its last run failed",
    "is_gathered": True,
    "silent": ["transform.t:error"],
    "state": {"page": 1},
    "contexts": {"region": "north"},
    "checks": [CHECK_RECORD],
    "run_id": "r",
    "batch_origin": {
        "inputs": "i",
        "declared_values": {"a": "1"},
        "runtime_values": {"b": "2"},
        "is_own_part": True,
    },
    "internal_tables": {"latest": TABLE_RECORD},
    "version": [3, 4, "run", "command", 1],
    "earlier_versions": [[1, [2, 3, "", "", None]]],
    "is_inherited": True,
    "base": "b",
    "targets": "t",
}
BOUNDS = (ColumnBounds("n", "-1", "4", False),)
TABLE = StoredTable(
    parts=(Part("0000000002-ab", "v1", 2, (Column("n", "DOUBLE"),), 300, ("n",), "f", BOUNDS),),
    preview=(("-1",),),
    unified_columns=(Column("n", "VARCHAR"),),
)
COMMIT = Commit(
    sequence=2,
    time_ns=5,
    tables={"t": TABLE},
    fingerprint={"code": "c"},
    not_reusable="its last run failed",
    is_accumulated=True,
    skipped_outputs=("transform.t:error",),
    state={"page": 1},
    contexts={"region": "north"},
    checks=(CHECK_RECORD,),
    run_id="r",
    batch_origin=BatchOrigin(
        inputs="i", declared_values={"a": "1"}, runtime_values={"b": "2"}, is_separate_part=True
    ),
    internal_tables={"latest": TABLE},
    node_id="transform.t",
    version=Version(number=3, time_ns=4, run_id="run", command_id="command", restored_number=1),
    earlier_versions={1: Version(number=2, time_ns=3)},
    is_inherited=True,
    base_digest="b",
    targets_digest="t",
)


def test_a_commit_is_serialized_with_the_stored_keys():
    assert serialize_commit(COMMIT) == json.dumps(COMMIT_RECORD)


def test_a_commit_is_parsed_from_the_stored_keys():
    assert parse_commit(json.dumps(COMMIT_RECORD)) == COMMIT


def test_a_check_result_round_trips_through_the_stored_keys():
    result = CheckResult.from_record(CHECK_RECORD)
    assert (result.name, result.port, result.violations) == ("positive", "detail", 1)
    assert result.to_record() == CHECK_RECORD


def test_fingerprint_parts_keep_their_stored_names():
    names = {value for name, value in vars(fingerprint_parts).items() if name.isupper()}
    assert names - {fingerprint_parts.ENVIRONMENT_PARTS} == {
        *("code", "parameters", "input data", "source file", "snapshot", "saved state"),
        *("contexts", "set of entity keys", "choice of params", "run's params", "options"),
        *("parameter values", "set of packages", "local package", "set of checks"),
        *("list of history keys", "list of targets", "destination", "held state"),
    }
