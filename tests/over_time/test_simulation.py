"""Sixty seeded days of a small warehouse, with late rows, bad files, edits, missed ticks and kills.

After each successful run, every table is compared with a model that computes it from the files
alone. SEEKNAL_DAGSTER_TEST_SEED selects another history.
"""

import os
import random
import signal
from collections import Counter
from datetime import date, timedelta
from functools import partial
from itertools import accumulate, takewhile

import pytest

from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.services.plan import plan_project
from seeknal_dagster.storage.warehouse import Warehouse
from tests.faults.injection import kill_process, run_forked, select_lines
from tests.projects import ProjectBuilder

START = date(2026, 1, 1)
DAY_COUNT = 60
WINDOW_DAYS = 3
VISIT_FILE_DAYS = 5
FEE_LOOKBACK = 2
KILL_DAYS = (12, 31, 47)


def get_date(index):
    return START + timedelta(index)


class Simulation:
    """The files of the warehouse, and what a build from nothing makes of them."""

    def __init__(self, project, generator):
        self.project, self.generator = project, generator
        self.day_count, self.rate = 0, 1
        self.payments = {}
        """By day, the amounts in its file. A day whose file has not arrived has no entry."""
        self.malformed_days, self.visits = set(), []
        self.plans, self.versions = {1: "free"}, []
        self.event_counts, self.rows_by_version = Counter(), {}

    def advance_day(self):
        today, generator = self.day_count, self.generator
        self.day_count += 1
        for day in range(self.day_count):
            if day not in self.payments and generator.random() < (0.9 if day == today else 0.4):
                self.payments[day] = [generator.randint(1, 99) for _ in range(3)]
                self.event_counts["late file"] += day < today
        if generator.random() < 0.6:
            self.malformed_days.clear()
        if self.payments and self.draw_event("late row", 0.25):
            self.payments[generator.choice(sorted(self.payments))].append(generator.randint(1, 99))
        if self.payments and self.draw_event("correction", 0.15):
            self.payments[generator.choice(sorted(self.payments)[-9:])][0] += 1
        if self.payments and self.draw_event("malformed file", 0.1):
            self.malformed_days.add(generator.choice(sorted(self.payments)[-9:]))
        if self.draw_event("edit", 0.05) or today == 20:
            self.rate += 1
        self.visits = [day for day in self.visits if day > today - VISIT_FILE_DAYS]
        self.visits += [today, max(today - generator.randrange(VISIT_FILE_DAYS), 0)]
        self.plans[generator.randint(2, 4)] = generator.choice(["free", "pro", None])
        if self.draw_event("deleted customer", 0.2):
            self.plans.pop(generator.randint(2, 4), None)
        self.write_files(self.project)

    def draw_event(self, name, probability):
        has_occurred = self.generator.random() < probability
        self.event_counts[name] += has_occurred
        return has_occurred

    def write_files(self, project):
        days = {"type": "daily", "start": str(START), "end": str(get_date(self.day_count))}
        days["column"] = "day"
        for day, amounts in self.payments.items():
            value = "n/a" if day in self.malformed_days else get_date(day)
            rows = "".join(f"{value},{amount}\n" for amount in amounts)
            project.write_file(f"payments/{get_date(day)}.csv", f"day,amount\n{rows}")
        table = "payments/{{ partition }}.csv"
        project.add_node("source", "payments", source="csv", table=table, partitions=days)
        project.add_csv_source("visits", "day\n" + "".join(f"{get_date(d)}\n" for d in self.visits))
        plans = "".join(f"{key},{plan or ''}\n" for key, plan in self.plans.items())
        project.add_csv_source("plans", f"id,plan\n{plans}", mode="history", keys=["id"])

        def add_daily_node(name, value, rows, inputs, partitions=days):
            query = f"SELECT DATE '{{{{ partition }}}}' AS day, {value} AS n FROM {rows}"
            contract = {"day": "date", "n": "bigint"}
            project.add_sql_node(name, query, inputs, partitions=partitions, contract=contract)

        add_daily_node("revenue", f"sum(amount) * {self.rate}", "input_0", ["source.payments"])
        window = {"ref": "transform.revenue", "window": [1 - WINDOW_DAYS, 0]}
        add_daily_node("rolling", "sum(n)", "input_0", [window])
        inputs = ["transform.revenue", {"ref": "transform.balance", "window": [-1, -1]}]
        add_daily_node("balance", "sum(n)", "(FROM input_0 UNION ALL FROM input_1)", inputs)
        add_daily_node("weekly", "sum(n)", "input_0", inputs[:1], days | {"type": "weekly"})
        add_daily_node("fees", "sum(n)", "input_0", inputs[:1], days | {"lookback": FEE_LOOKBACK})
        add_daily_node("visitors", "count(*)", "input_0", ["source.visits"])
        query = f"SELECT DATE '{START}', sum(n) FROM input_0"
        project.add_sql_node("total", query, ["transform.revenue"])

    def compute_tables(self):
        """Return each table's values by day."""
        days = range(self.day_count)
        revenue = {day: sum(amounts) * self.rate for day, amounts in self.payments.items()}

        def sum_ranges(ranges):
            complete = {key: span for key, span in ranges.items() if set(span) <= revenue.keys()}
            return {key: sum(revenue[day] for day in span) for key, span in complete.items()}

        return {
            "revenue": revenue,
            "rolling": sum_ranges({d: range(max(d + 1 - WINDOW_DAYS, 0), d + 1) for d in days}),
            "balance": dict(enumerate(accumulate(map(revenue.get, takewhile(revenue.get, days))))),
            "weekly": sum_ranges({day: range(day, day + 7) for day in days[::7]}),
            "fees": revenue,
            "visitors": {day: self.visits.count(day) for day in days},
            "total": {0: sum(revenue.values())} if revenue else {},
        }

    def record_plans(self):
        """Update the model of the history for a run on the current day."""
        now = self.day_count
        current = {version[0]: version for version in self.versions if version[3] is None}
        for key, version in current.items():
            if (key, version[1]) not in self.plans.items():
                version[3] = now
        for key, plan in self.plans.items():
            if key not in current or current[key][3]:
                self.versions.append([key, plan, now, None])


def read_tables(project, names, rows_by_version):
    """Return each table's values by day. `rows_by_version` caches the immutable parts."""
    loaded, tables = load_project(project.root), {name: {} for name in names}
    with Warehouse(loaded) as warehouse, warehouse.batch_reads():
        for name, values in tables.items():
            output = loaded.graph.find_output(name)
            for stored in warehouse.list_commits(output.node):
                version = stored[1].get_data_version(output.table_name)
                if version not in rows_by_version:
                    store = warehouse.get_node_store(output.node)
                    table = warehouse.read_commits(store, output.table_name, [stored])
                    rows_by_version[version] = warehouse.open_cursor().execute(table.sql).fetchall()
                ((day, value),) = rows_by_version[version]
                values[(day - START).days] = value
    return tables


def rank_times(versions):
    """Replace the times of a history by their order, since the product uses the real clock."""
    times = sorted({time for version in versions for time in version[2:] if time})
    return {
        (key, plan, *(time and times.index(time) for time in ends)) for key, plan, *ends in versions
    }


def assert_convergence(simulation, previous_tables):
    """Return the stored tables. A retained or frozen partition must have its previous value."""
    expected = simulation.compute_tables()
    actual = read_tables(simulation.project, expected, simulation.rows_by_version)
    entries = plan_project(load_project(simulation.project.root))
    assert [entry.node.id for entry in entries if entry.is_pending] == []
    for entry in entries:
        for notice in (each for each in entry.notices if each.state in ("retained", "frozen")):
            name = entry.node.name
            assert (name, notice.state) in (("visitors", "retained"), ("fees", "frozen"))
            simulation.event_counts[notice.state] += 1
            for day in ((date.fromisoformat(key) - START).days for key in notice.partition_keys):
                assert day < simulation.day_count - 1 - FEE_LOOKBACK
                expected[name] = expected[name] | {day: previous_tables[name][day]}
    assert actual == expected
    return actual


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_every_table_converges_for_sixty_days(each_store, tmp_path):
    project, seed = each_store, os.environ.get("SEEKNAL_DAGSTER_TEST_SEED", "")
    generator = random.Random(project.settings["store"] + seed)
    simulation, log, tables, visits = Simulation(project, generator), tmp_path / "log", {}, None
    for today in range(DAY_COUNT):
        simulation.advance_day()
        if today not in (0, *KILL_DAYS) and simulation.draw_event("missed tick", 0.2):
            continue
        arguments = ["run"]
        if today == 0:
            visits = run_forked(project, arguments, log).visits
        if today in KILL_DAYS:
            line = generator.choice(sorted(select_lines(visits, {"_deliver_and_publish"})))
            result = run_forked(
                project, arguments, log, line, generator.randint(1, 2), partial(kill_process, 0)
            )
            simulation.event_counts["kill"] += result.code == -signal.SIGKILL
        result = project.invoke_cli(*arguments, code=int(bool(simulation.malformed_days)))
        simulation.record_plans()
        for day in simulation.malformed_days:
            assert str(get_date(day)) in result.err
        if simulation.malformed_days:
            tables = read_tables(project, simulation.compute_tables(), simulation.rows_by_version)
        else:
            tables = assert_convergence(simulation, tables)
        assert rank_times(project.read_rows("plans")) == rank_times(simulation.versions)
    assert len(+simulation.event_counts) >= 9, simulation.event_counts

    # The model is what the product itself builds from nothing.
    simulation.malformed_days.clear()
    rebuilt = ProjectBuilder(tmp_path / "rebuilt")
    simulation.write_files(rebuilt)
    rebuilt.run()
    assert read_tables(rebuilt, tables, {}) == simulation.compute_tables()
