"""Pins the hashes of each kind of node. If one changes, users' nodes run and deliver again."""

import json
import sys

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.planning.fingerprint import get_code_version
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.graph.rules import Rule, Unsupported
from seeknal_dagster.graph.tasks import Task, TaskKind

INPUTS = [{"ref": "source.orders", "alias": "orders"}]
AGGREGATION = {
    "source": "source.orders",
    "id_col": "id",
    "feature_date_col": "day",
    "application_date_col": "day",
}
RULES = [
    {"type": "null", "columns": ["id"], "params": {"max_null_percentage": 0.05}},
    {"type": "range", "column": "n", "params": {"min_val": 0}},
    {"type": "uniqueness", "columns": ["id"]},
    {"type": "freshness", "column": "day", "params": {"max_age": "7d"}},
    {"type": "sql_assertion", "sql": "FROM input_data WHERE n < 0"},
]
NODES = {
    "source.orders": {
        "source": "csv",
        "table": "orders.csv",
        "tests": [{"accepted_values": {"column": "n", "values": [1, "a"]}}],
    },
    "source.stock": {"source": "sqlite", "table": "stock", "params": {"path": "shop.db"}},
    "transform.sql": {"inputs": INPUTS, "transform": "FROM orders", "params": {"rate": 1.5}},
    "transform.template": {"template": "numbers", "params": {"count": 2}},
    "code.code": {"inputs": INPUTS, "code": "code.py"},
    "script.script": {"inputs": INPUTS, "language": "sql", "script": "FROM rows"},
    "exposure.file": {"inputs": INPUTS, "type": "file", "params": {"path": "out.csv"}},
    "profile.profile": {"inputs": INPUTS},
    "feature_group.sql_features": {"inputs": INPUTS, "entity": "customer"},
    "aggregation.sums": {**AGGREGATION, "features": [{"name": "n", "basic": ["sum"]}]},
    "semantic_model.orders": {"model": "ref('source.orders')"},
    "rule.valid": {"inputs": INPUTS, "rule": RULES},
    "rule.enough": {
        "inputs": [{"ref": "profile.profile"}],
        "rule": {"type": "profile_check", "checks": [{"metric": "row_count", "fail": "= 0"}]},
    },
}
PYTHON_NODES = """from seeknal.pipeline import feature_group, second_order_aggregation, transform

@transform(name="python")
def copy_orders(ctx):
    return ctx.ref("source.orders")

@feature_group(name="python_features", entity="customer")
def build_features(ctx):
    return ctx.ref("source.orders")

@second_order_aggregation(
    name="trends", id_col="id", feature_date_col="day", features={"n": {"basic": ["max"]}}
)
def build_trends(ctx):
    return ctx.ref("source.orders")
"""
FILES = {
    "seeknal_project.yml": "name: demo",
    "seeknal/nodes.py": PYTHON_NODES,
    "seeknal/codes/code.py": "def run(input):\n    return input\n",
    "templates/numbers.sql": "-- @param count: number\n-- @output o\nFROM range({{ count }})",
}
EXPECTED_CODE_VERSIONS = {
    "source.orders": "3209e147b59d507317dc1cc1",
    "aggregation.sums": "2bc9815bc45ce473f02fe22f",
    "code.code": "d831602d52437c0c21f5ddbf",
    "exposure.file": "4c53166e916065acacc1f453",
    "feature_group.python_features": "9838160d84047799543400bf",
    "feature_group.sql_features": "ab7a43a343ef10ebf5bed1b0",
    "entity.customer": "eb11beab1b595c7b25ca019b",
    "profile.profile": "d76de8ec5b0bfbc9cf5c1252",
    "script.script": "d67e0d109226ba69622c274b",
    "second_order_aggregation.trends": "20b09f273a2b8b22d405461b",
    "semantic_model.orders": "1565a224ca484ea9e7789cbb",
    "source.stock": "ac0f3d871893483d14bf08ce",
    "transform.python": "f3377df4170ce63ca3e007ff",
    "transform.sql": "96f6f359fc3088fe27885103",
    "transform.template": "b4153d5962ac348de76ea701",
}
EXPECTED_RULE_DIGESTS = {
    "accepted_values_n": "f525c00833bcaa39adfad709",
    "valid_null_id": "4177a2bab4a46f82d30f9d37",
    "valid_range_n": "0021227be923a4b41483325f",
    "valid_uniqueness_id": "298d291635839ecc34607d18",
    "valid_freshness_day": "1a07b9b6c30485df462d050b",
    "valid_sql_assertion": "04a3db5c923b17d5eb8ed158",
    "enough": "2e6e34cae65ace66ae53e7c5",
}


def load_project_of_all_kinds(root):
    files = dict(FILES)
    for node_id, settings in NODES.items():
        kind, name = node_id.split(".")
        files[f"seeknal/{kind}s/{name}.yml"] = json.dumps({"kind": kind, "name": name, **settings})
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return load_project(root)


def iter_subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def test_code_versions_are_stable(tmp_path):
    project = load_project_of_all_kinds(tmp_path)
    # An unsupported node always fails, so its code version is never stored.
    assert {node.task.kind for node in project.graph} == set(TaskKind) - {TaskKind.UNSUPPORTED}
    actual = {node.id: get_code_version(node, project) for node in project.graph}
    expected = dict(EXPECTED_CODE_VERSIONS)
    if sys.version_info[:2] != (3, 11):  # the digest of a Python file covers the fields of its AST
        for node in project.graph:
            if node.task.as_python or node.task.as_code:
                del actual[node.id], expected[node.id]
    assert actual == expected


def test_rule_digests_are_stable(tmp_path):
    graph = load_project_of_all_kinds(tmp_path).graph
    checks = [check for node in graph for check in node.checks]
    assert {type(check.rule) for check in checks} >= set(iter_subclasses(Rule)) - {Unsupported}
    assert {check.name: compute_digest(check.rule) for check in checks} == EXPECTED_RULE_DIGESTS


def test_no_task_inherits_the_record_of_another():
    for task_class in iter_subclasses(Task):
        assert "to_record" in vars(task_class) or task_class.__abstractmethods__, task_class
