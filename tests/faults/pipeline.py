"""A project with every way of writing a table, whose rows tell which run wrote them."""

import tarfile

from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse
from tests.projects import REPOSITORY

PAIR = """
    -- @input source
    -- @output low
    SELECT * FROM {{ source }} WHERE id % 2 = 0;
    -- @output high
    SELECT * FROM {{ source }} WHERE id % 2 = 1;
"""
REGIONS = ["east", "north", "west"]
OLD, NEW = ("--params", "n=1"), ("--params", "n=2")
_BATCH_ROW_COUNT = 2000


def define_pipeline(project):
    key = f"range + {_BATCH_ROW_COUNT // 2} * {{{{ n }}}}"
    query = f"SELECT {key} AS id, {{{{ n }}}} AS n FROM range({_BATCH_ROW_COUNT})"
    project.add_sql_node("batch", query, params={"n": 0})
    project.write_file("templates/pair.sql", PAIR)
    project.add_node("transform", "pair", ["transform.batch"], template="pair")
    project.add_sql_node("log", "FROM input_0", ["transform.batch"], mode="append")
    project.add_sql_node("latest", "FROM input_0", ["transform.batch"], mode="merge", keys=["id"])
    regions = {"type": "static", "values": REGIONS}
    project.add_sql_node(
        "regional", "FROM input_0", ["transform.batch"], partitions=regions, mode="append"
    )


def extract_format_1_store(project):
    """Define the pipeline, with the store that 0.1.0 wrote for OLD and NEW, and OLD in `dev`."""
    define_pipeline(project)
    with tarfile.open(REPOSITORY / "tests/storage/format_1_environments.tar.xz") as archive:
        archive.extractall(directory := project.root.parent / "archive", filter="data")
    (directory / project.settings.get("store", "parquet")).rename(project.root / ".seeknal-dagster")


def build_expected_tables(*runs):
    """Each node's tables, or each partition's, after the runs with these values of `n`."""
    batches = [
        [(row + _BATCH_ROW_COUNT // 2 * n, n) for row in range(_BATCH_ROW_COUNT)] for n in runs
    ]
    appended = [row for batch in batches for row in batch]
    tables = {
        "batch": [batches[-1]],
        "pair": [batches[-1][::2], batches[-1][1::2]],
        "log": [appended],
        "latest": [list(dict(appended).items())],
    }
    return tables | {f"regional {region}": [appended] for region in REGIONS}


def read_stored_tables(project, env=None):
    """In the form of `expected`, with no entry for what is not stored."""
    actual = {}
    with Warehouse(loaded := load_project(project.root, env)) as warehouse, warehouse.batch_reads():
        cursor = warehouse.open_cursor()
        for node in loaded.graph:
            for commit_key, commit in warehouse.list_commits(node):
                store = warehouse.get_node_store(node)
                tables = [
                    warehouse.read_commits(store, o.table_name, [(commit_key, commit)])
                    for o in node.outputs
                ]
                name = f"{node.name} {commit_key.partition}".strip()
                actual[name] = [cursor.execute(table.sql).fetchall() for table in tables]
    return actual


def read_mirrored_tables(project):
    """The copies under target/ of the nodes that have one table."""
    paths = {
        name: project.root / f"target/intermediate/transform_{name}.parquet"
        for name in ("batch", "log", "latest")
    }
    with Warehouse(load_project(project.root)) as warehouse:
        return {
            name: [warehouse.open_cursor().read_parquet(str(path)).fetchall()]
            for name, path in paths.items()
            if path.exists()
        }


def find_inconsistent_tables(actual, *states):
    """The names of what matches none of the states."""
    names = {name for state in states for name in state}
    return sorted(n for n in names if all(actual.get(n) != state.get(n) for state in states))


def assert_next_run_is_clean(project, expected):
    project.run(*NEW)
    assert find_inconsistent_tables(read_stored_tables(project), expected) == []
    copies = {name: expected[name] for name in ("batch", "log", "latest")}
    assert read_mirrored_tables(project) == (
        copies if project.settings["store"] == "parquet" else {}
    )
    home = project.root / ".seeknal-dagster"
    assert [path.name for path in home.glob("scratch/*")] == ["sweep.lock"]
    with project.open_instance() as instance:
        assert [run.status for run in instance.get_runs() if not run.is_finished] == []
