"""Random deliveries, reruns, retries and edits match a reference model, stored and in a target."""

import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from tests.databases.nodes import add_database_source, build_postgres_target

pytestmark = pytest.mark.slow

# By node, its accumulation keys and its target's settings.
TRANSFORMS = {
    "appended": ({"mode": "append"}, {}),
    "keyed": ({"mode": "append", "keys": ["id"]}, {"mode": "upsert_by_key", "unique_keys": ["id"]}),
    "merged": ({"mode": "merge", "keys": ["id"]}, {"mode": "upsert_by_key", "unique_keys": ["id"]}),
}
WATERMARKED = {
    "history": ({}, {}),
    "current": ({"keys": ["id"]}, {"mode": "upsert_by_key", "unique_keys": ["id"]}),
}


@dataclass
class Model:
    batches: list = field(default_factory=list)
    latest_input: dict | None = None
    keyed: dict = field(default_factory=dict)
    merged: dict = field(default_factory=dict)
    history: set = field(default_factory=set)
    current: dict = field(default_factory=dict)

    def apply_run(self, delivered, factor, source_rows):
        """Return whether `appended` rejects the batch."""
        batch = {key: value * factor for key, value in delivered.items()}
        self.keyed = batch | self.keyed
        self.merged |= batch
        self.history |= set(source_rows.items())
        self.current |= source_rows
        latest = self.batches[-1] if self.batches else {}
        if self.latest_input == delivered:
            self.batches[-1] = batch
        elif latest and latest.items() < batch.items():
            return True
        elif latest != batch or not self.batches:
            self.batches.append(batch)
        self.latest_input = delivered
        return False

    def get_tables(self):
        return {
            "appended": [row for batch in self.batches for row in batch.items()],
            "keyed": self.keyed.items(),
            "merged": self.merged.items(),
            "history": self.history,
            "current": self.current.items(),
        }


class Simulation:
    def __init__(self, project, server, seed):
        self.project, self.server, self.random = project, server, random.Random(seed)
        self.model, self.factor, self.clock = Model(), 1, 0
        self.delivered, self.earlier, self.source_rows = {}, [], {}
        server.execute("CREATE TABLE events (id bigint PRIMARY KEY, v bigint, at timestamp)")
        self.define_nodes()
        self.deliver_rows({1: 1})

    def define_nodes(self, is_accumulating=True, extra_targets=()):
        for name, (keys, target) in TRANSFORMS.items():
            query = f"SELECT id, v * {self.factor} AS v FROM input_0"
            keys = keys if is_accumulating else {}
            targets = [build_postgres_target(name, **target), *extra_targets]
            self.project.add_sql_node(
                name, query, ["source.batch"], materializations=targets, **keys
            )
        for name, (keys, target) in WATERMARKED.items():
            targets = [build_postgres_target(f"{name}_copy", **target), *extra_targets]
            keys = keys | {"materializations": targets, "time": "at" if is_accumulating else None}
            add_database_source(self.project, name, self.server, "events", **keys)

    def deliver_rows(self, rows):
        self.earlier.append(self.delivered)
        self.delivered = rows
        lines = [f"{key},{value}\n" for key, value in rows.items()]
        self.project.add_csv_source(
            "batch", "id,v\n" + "".join(self.random.sample(lines, len(lines)))
        )
        self.change_source()

    def change_source(self):
        """Upsert a row with a time up to 30 minutes late, and delete another."""
        self.clock += 40
        key, minute = self.random.randrange(5), self.clock - self.random.randrange(30)
        deleted = self.random.choice([other for other in range(10) if other != key])
        self.source_rows[key] = self.clock
        self.source_rows.pop(deleted, None)
        self.server.execute(
            f"DELETE FROM events WHERE id IN ({key}, {deleted})",
            f"INSERT INTO events SELECT {key}, {self.clock}, "
            f"timestamp '2026-01-01' + interval '{minute} minutes'",
        )

    def run_and_compare(self, *arguments):
        is_rejected = self.model.apply_run(self.delivered, self.factor, self.source_rows)
        result = self.project.run(*arguments, code=int(is_rejected))
        assert result.get_nodes_with_status("FAILED") == (
            {"transform.appended"} if is_rejected else set()
        )
        self.compare_tables()

    def compare_tables(self):
        for name, rows in self.model.get_tables().items():
            target = name if name in TRANSFORMS else f"{name}_copy"
            expected = Counter(iter(rows))
            assert Counter(self.project.query_output(name, "SELECT id, v FROM t")) == expected, name
            assert Counter(self.server.read_rows(f"SELECT id, v FROM {target}")) == expected, target

    def deliver_random_rows(self):
        keys = self.random.sample(range(6), self.random.randint(1, 3))
        self.deliver_rows({key: self.random.randint(1, 3) for key in keys})

    def deliver_grown_file(self):
        self.deliver_rows({self.random.randrange(100, 200): 1} | self.delivered)

    def deliver_earlier_rows(self):
        self.deliver_rows(self.random.choice(self.earlier))

    def deliver_no_rows(self):
        self.deliver_rows({})

    def rerun_in_full(self):
        self.run_and_compare("--full")

    def edit_code(self):
        self.factor += 1
        self.define_nodes()

    def remove_accumulation(self):
        self.define_nodes(is_accumulating=False)
        assert len(self.project.run(code=1).get_nodes_with_status("FAILED")) == 5
        self.compare_tables()
        self.define_nodes()

    def fail_after_writing_targets(self):
        """A second target, whose table is missing, fails each node after the first is written."""
        self.deliver_random_rows()
        self.define_nodes(extra_targets=[build_postgres_target("absent", create_table=False)])
        assert len(self.project.run(code=1).get_nodes_with_status("FAILED")) == 5
        self.define_nodes()


ACTIONS = [
    *[Simulation.deliver_random_rows] * 2,
    *(Simulation.deliver_grown_file, Simulation.deliver_earlier_rows, Simulation.deliver_no_rows),
    *(Simulation.rerun_in_full, Simulation.edit_code, Simulation.edit_code),
    *(Simulation.remove_accumulation, Simulation.fail_after_writing_targets),
]


@pytest.mark.parametrize(("store", "seed"), [("parquet", 1), ("duckdb", 2), ("parquet", 3)])
def test_a_random_history_matches_the_model(project, postgres_db, store, seed):
    project.configure(store=store)
    simulation = Simulation(project, postgres_db, seed)
    simulation.run_and_compare()
    for action in simulation.random.sample(ACTIONS, len(ACTIONS)):
        print(action.__name__)
        action(simulation)
        simulation.run_and_compare()
