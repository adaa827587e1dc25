"""A million rows of six columns through a script, against sandboxes that hand rows over as JSON."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from textwrap import indent

import duckdb

from benchmarks.bench import Bench
from benchmarks.environments import CACHE, PRODUCT, build_product_command_line
from benchmarks.measure import BenchmarkError, Command, execute_command
from benchmarks.results import Result
from seeknal_dagster.engine.sandbox.toolchain import PYODIDE_VERSION

_ORDERS = """
    SELECT i AS id, (hash(i) % 50000)::BIGINT AS customer,
           (hash(i, 1) % 100000) / 100 AS amount,
           ['paid', 'open', 'void'][1 + i % 3] AS status, 'note ' || i AS note,
           DATE '2026-01-01' + (i % 365)::INTEGER AS day
    FROM range({rows}) t(i)
"""
# Some rows are left out, so that no column can be taken over from the input as it is.
_SCRIPTS = {
    "javascript": "for (const row of rows)\n"
    "    if (row.id % 100) emit({...row, amount: row.amount * 2})",
    "python": "for row in rows:\n"
    "    if row['id'] % 100: ctx.emit({**row, 'amount': row['amount'] * 2})",
}
# A peer starts with its rows in memory and ends so, while our step reads and stores a table.
_PEER = """
import fs from "node:fs";
const [file, script] = process.argv.slice(2);
const rows = JSON.parse(fs.readFileSync(file, "utf8"));
const began = performance.now();
%s
const seconds = (performance.now() - began) / 1000;
console.log(seconds, out.length, out.reduce((sum, row) => sum + row.amount, 0));
"""
_PEERS = {
    "javascript": (
        "isolated-vm",
        "isolated-vm@5",
        """
        const ivm = (await import("isolated-vm")).default;
        const context = new ivm.Isolate({memoryLimit: 4096}).createContextSync();
        context.global.setSync("text", JSON.stringify(rows));
        const out = JSON.parse(context.evalSync(`
            const rows = JSON.parse(text), out = [], emit = (row) => out.push(row);
            ${script}; JSON.stringify(out)`));
        """,
    ),
    "python": (
        "pyodide",
        f"pyodide@{PYODIDE_VERSION}",
        """
        const python = await (await import("pyodide")).loadPyodide();
        python.globals.set("text", JSON.stringify(rows));
        const out = JSON.parse(python.runPython([
            "import json, types", "rows, out = json.loads(text), []",
            "ctx = types.SimpleNamespace(emit=out.append)", script, "json.dumps(out)",
        ].join("\\n")));
        """,
    ),
}


def run(bench: Bench) -> Iterator[Result]:
    # Each run is a fresh process, so a few rows are enough to fetch and to warm what it loads.
    list(_time_scripts(replace(bench, directory=bench.directory / "warm-up", repeats=1), 100))
    yield from _time_scripts(bench, bench.scale_rows(1_000_000))


def _time_scripts(bench: Bench, rows: int) -> Iterator[Result]:
    bench.directory.mkdir(exist_ok=True)
    orders = duckdb.sql(_ORDERS.format(rows=rows))
    orders.to_parquet(str(bench.directory / "orders.parquet"))
    duckdb.sql(f"COPY orders TO '{bench.directory / 'orders.json'}' (ARRAY true)")
    (expected,) = orders.filter("id % 100 > 0").aggregate("count(*), sum(amount * 2)").fetchall()
    for language, (peer, _, _) in _PEERS.items():
        project = _write_project(bench.directory, language)
        sides = [Result(language, side) for side in (PRODUCT, peer) if bench.is_selected(side)]
        for _ in range(bench.repeats):
            for result in sides:
                if result.side == PRODUCT:
                    seconds, count, total = _time_product_step(project)
                    result.note = "the node's step, from reading its input to its commit"
                else:
                    seconds, count, total = _time_peer_call(bench.directory, language)
                    result.note = "from rows in memory to rows in memory"
                if count != expected[0] or abs(total / expected[1] - 1) > 1e-9:
                    raise BenchmarkError(f"{result.side} gave {count} rows that sum to {total}")
                result.seconds.append(seconds)
        yield from sides


def _write_project(directory: Path, language: str) -> Path:
    nodes = directory / language / "seeknal"
    nodes.mkdir(parents=True)
    (nodes / "orders.yml").write_text(
        f"kind: source\nname: orders\nsource: parquet\ntable: {directory / 'orders.parquet'}\n"
    )
    (nodes / "doubled.yml").write_text(
        f"kind: script\nname: doubled\nlanguage: {language}\ninputs: [source.orders]\n"
        f"timeoutMs: 600000\nscript: |\n{indent(_SCRIPTS[language], '  ')}\n"
    )
    return nodes.parent


def _time_product_step(project: Path) -> tuple[float, float, float]:
    output = execute_command(
        build_product_command_line(project, "run", "--nodes", "script.doubled")
    ).output
    (seconds,) = re.findall(r"script\.doubled: SUCCESS in ([\d.]+)s", output)
    stored = duckdb.read_parquet(str(project / "target/intermediate/script_doubled.parquet"))
    return float(seconds), *stored.aggregate("count(*), sum(amount)").fetchall()[0]


def _time_peer_call(directory: Path, language: str) -> tuple[float, ...]:
    name, package, body = _PEERS[language]
    node, npm, home = shutil.which("node"), shutil.which("npm"), CACHE / "peers" / package
    if not (node and npm):
        raise BenchmarkError("The peers of script nodes need Node.js and npm.")
    if not (home / "node_modules" / name).exists():
        home.mkdir(parents=True, exist_ok=True)
        headers = f"--nodedir={Path(node).resolve().parents[1]}"
        execute_command(Command([npm, "install", "--prefix", home, headers, package], home))
    (home / "peer.mjs").write_text(_PEER % body)
    flags = ["--no-node-snapshot", "--max-old-space-size=4096"]
    command = Command(
        [node, *flags, "peer.mjs", directory / "orders.json", _SCRIPTS[language]], home
    )
    return tuple(map(float, execute_command(command).output.split()[-3:]))
