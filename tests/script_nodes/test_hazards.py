import random
from pathlib import Path

import pytest

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.hazards import javascript, python, sql
from seeknal_dagster.formats.python.modules import ModuleLoader
from tests.script_nodes.builders import write_script

SCANNERS = {
    "js": javascript.scan_javascript,
    "sql": sql.scan_sql,
    "py": lambda text: python.scan_python(
        text, ["numpy"], ModuleLoader(DiskFiles(Path("/nowhere")))
    ),
}


@pytest.mark.parametrize(
    ("language", "text", "rule"),
    [
        ("js", "require('fs')", "module-loading"),
        ("js", "import fs from 'fs'", "module-loading"),
        ("js", "await import('fs')", "module-loading"),
        ("js", "process.env.HOME", "host-access"),
        ("js", "emit({text: `${process.pid}`})", "host-access"),
        ("js", "emit({child_process})", "host-access"),
        ("js", "globalThis['fetch']('x')", "network-access"),
        ("js", "ev\\u0061l('1')", "dynamic-code"),
        ("js", "new Function('1')", "dynamic-code"),
        ("js", "emit.constructor.constructor('1')", "dynamic-code"),
        ("js", "emit({a: 1)", "syntax"),
        ("py", "open('x')", "file-access"),
        ("py", "f'{eval(\"1\")}'", "dynamic-code"),
        ("py", "__import__('os')", "module-loading"),
        ("py", "from urllib import request", "network-access"),
        ("py", "import os as o; o.system('x')", "host-access"),
        ("py", "object.__subclasses__()", "host-access"),
        ("py", "from pandas import DataFrame", "unlisted-import"),
        ("py", "import js", "unlisted-import"),
        ("py", "def (", "syntax"),
        ("sql", "FROM READ_CSV ('x')", "file-access"),
        ("sql", "FROM rows JOIN 'x.parquet' USING (id)", "file-access"),
        ("sql", "SELECT trim((SELECT a FROM 'x.csv'))", "file-access"),
        ("sql", "FROM rows, read_csv('x') AS other", "file-access"),
        ("sql", "SELECT getenv('HOME')", "host-access"),
        ("sql", "COPY rows TO 'x'", "one-query"),
        ("sql", "FROM rows; FROM rows", "one-query"),
    ],
)
def test_a_hazard_has_its_rule_and_line(language, text, rule):
    hazards = SCANNERS[language](f"\n{text}").hazards
    assert [(hazard.line, hazard.rule) for hazard in hazards] == [(2, rule)]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("js", "// require('fs')\nemit({note: 'eval(x)', other: `fetch()`}) /* process.env */"),
        ("js", "emit({process: rows[0].process, found: /eval\\(|'/.test(rows[0].import)})"),
        ("js", "function process(row) { emit(row) }\nrows.forEach(process)"),
        ("js", "for (const {process} of rows) emit({process})"),
        ("py", "# open('x')\nnote = 'eval(x) import pandas'"),
        ("py", "import re, numpy.linalg, urllib.parse\nre.compile('a')"),
        ("py", "for row in rows:\n    open = row['open']\n    ctx.emit({'open': open})"),
        ("js", "global = 0; const made = class process { m() { return process } }"),
        ("js", "emit({half: '\ud800'})"),
        ("py", "def total():\n    def eval(tree): return tree\n    return eval(1)"),
        ("py", "match rows[0]:\n    case {'open': open}: print(open)"),
        ("py", "from re import *\ncompile('a')"),
        pytest.param("py", "if a: pass\n" + "elif a: pass\n" * 400, id="400 branches"),
        pytest.param("py", "x = 0x" + "f" * 5000, id="a long number"),
        ("sql", "WITH read_ids(a) AS (FROM rows), last_scan(b) AS (FROM rows) FROM read_ids"),
        ("sql", "FROM (VALUES (1)) query(a), range(3) AS read_ids(b)"),
        ("sql", "SELECT substring(url FROM 'https://(.*)'), trim(both FROM 'a.txt') FROM rows"),
        ("sql", "SUMMARIZE rows"),
        ("sql", "-- COPY\nSELECT 'read_csv(x); DROP' AS copy FROM rows;"),
        ("sql", "FROM rows WHERE name IS DISTINCT FROM 'a.csv' AND name GLOB ('a*')"),
    ],
)
def test_strings_comments_and_shadowed_names_are_not_hazards(language, text):
    assert SCANNERS[language](text).hazards == []


SAMPLES = {
    "js": "const {a, ...b} = rows[0] // c\nfor (x of [/a/, `${a}`]) emit({y: globalThis['z']})\n"
    "new Date(1).constructor; ev\\u{61}l('\\u0061')",
    "py": "import os as o\nfrom re import *\ndef f(a, *b):\n    return f'{a!r}' # c\n"
    "match rows:\n    case [x]: o.system(open(x))",
    "sql": "WITH a(x) AS (SELECT $$b$$, e'\\'', \"c\") /* d */\n"
    "SELECT trim(both FROM 'a') FROM a JOIN read_csv('x.csv'); -- e",
}
NOISE = [*"'\"`/*\\()[]{};.,$#\n\r\t\f\0 é\ud800\u2028", "from ", "import ", "\\u{110000}", "eval"]


@pytest.mark.parametrize("language", SCANNERS)
def test_scanning_a_corrupted_script_gives_valid_deterministic_results(language):
    generator, rules = random.Random(5), set()
    for _ in range(1500):
        text = SAMPLES[language]
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(len(text) + 1)
            text = (
                text[:start]
                + generator.choice(["", *NOISE])
                + text[start + generator.randrange(9) :]
            )
        scan = SCANNERS[language](text)
        lines = text.count("\n") + text.count("\r") + 1
        assert all(1 <= hazard.line <= lines for hazard in scan.hazards), ascii(text)
        assert compute_digest(scan.normalized_code) == compute_digest(
            SCANNERS[language](text).normalized_code
        )
        rules |= {hazard.rule for hazard in scan.hazards}
    assert len(rules) > 1


def test_python_normalization_ignores_only_comments_and_layout():
    texts = ["f(1, [2])", "f([1], 2)", "f(1.0, [2])", "f(True, [2])", "f('0x1', [2])", "f(1)([2])"]
    assert len({compute_digest(SCANNERS["py"](text).normalized_code) for text in texts}) == len(
        texts
    )
    assert (
        SCANNERS["py"]("# a\nf( 1,\n [2])").normalized_code
        == SCANNERS["py"](texts[0]).normalized_code
    )


@pytest.mark.parametrize("command", [["validate"], ["run"], ["dry-run", "seeknal/scripts/js.yml"]])
def test_every_command_scans(project, command):
    project.configure(scripts={"allowed_libraries": ["numpy"]})
    write_script(project, "js", "javascript", "emit({})\neval('1')")
    write_script(project, "unpicked", "python", "import numpy")
    write_script(project, "unallowed", "python", "import six", libraries=["six"])
    stderr = project.invoke_cli(*command, code=2).err
    assert "js.yml:6: error: `eval` runs text as code. (rule dynamic-code, line 2" in stderr
    assert 'yml:5: error: Python library "numpy" is not in the picked Libraries set.' in stderr
    assert 'Python library "six" is not on the project\'s allowlist.' in stderr
    assert "3 errors" in stderr


def test_dry_run_previews_the_rows(project):
    write_script(project, "js", "javascript", "for (const r of rows) emit({tag: `row-${r.id}`})")
    assert "row-3" in project.invoke_cli("dry-run", "seeknal/scripts/js.yml").out
    assert project.read_rows("script.js") is None
