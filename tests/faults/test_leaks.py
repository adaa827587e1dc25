"""A password appears in no output, whatever its origin and however a node mishandles it."""

import json
import re
import subprocess
import zipfile

import dagster as dg
import pytest

from seeknal_dagster import load_definitions
from seeknal_dagster.common import secrets
from tests.receiver import run_receiver
from tests.servers import HOST, find_free_port

ORIGINS = ("profile", "dotenv", "param", "flag", "launchpad", "address", "query", "pairs", "lines")
# A fragment reveals a leaked password, however it was escaped or truncated.
FRAGMENTS = [f"{origin}{end}" for origin in ORIGINS for end in ("Zq7", "Kx9")]
IMPORTS = "import json, os, sys, urllib.parse, pandas as pd, yaml"
COLLECT_SECRETS = """
    profile = yaml.safe_load(open("profiles.yml"))["connections"]["shop"]["password"]
    names = ["SHOP_PASSWORD", "SHOP_URL", "FEED_URL", "SHOP_CONNECTION", "SSH_PRIVATE_KEY"]
    values = [profile, *ctx.params.values(), *map(os.environ.get, names)]
"""
HEADER = '# /// script\n# dependencies = ["duckdb", "pandas", "pyarrow", "pyyaml"]\n# ///\n'


def make_secret(origin):
    return f'{origin}Zq7 "it\'s" \\é/{origin}Kx9'


def assert_no_leak(texts):
    leaks = "\n".join(
        f"{name}: {text[max(text.index(fragment) - 80, 0) :][:160]!r}"
        for name, text in texts.items()
        for fragment in FRAGMENTS
        if fragment in text
    )
    assert not leaks, leaks


def iter_written_texts(project, instance):
    """Yield the run history, logs, caches and HTML pages. Stored tables are not masked."""
    for run in instance.get_runs():
        for number, event in enumerate(instance.all_logs(run.run_id)):
            name = f"{event.dagster_event_type} of {event.step_key} ({number})"
            yield name, dg.serialize_value(event)
        yield "tags", json.dumps(run.tags)
        yield "snapshot", dg.serialize_value(instance.get_job_snapshot(run.job_snapshot_id))
    for directory in (".seeknal-dagster", "target"):
        for path in (project.root / directory).rglob("*"):
            if path.suffix in (".json", ".html", ".out", ".err") and "store" not in path.parts:
                yield str(path.relative_to(project.root)), path.read_text()


@pytest.fixture
def leaky_project(project):
    project.write_file(
        "profiles.yml",
        json.dumps(
            {"connections": {"shop": {"type": "mysql", "password": make_secret("profile")}}}
        ),
    )
    variables = {
        "SHOP_PASSWORD": make_secret("dotenv"),
        "SHOP_URL": "postgresql://me:addressZq7%2FaddressKx9@db.invalid/shop",
        "FEED_URL": "https://feed.invalid/rows?page=1&api_key=queryZq7queryKx9",
        "SHOP_CONNECTION": "host=db.invalid password=pairsZq7pairsKx9 user=me",
        "SSH_PRIVATE_KEY": "linesZq7 is the first\nlinesKx9 is the second",
    }
    lines = (f"{name}={json.dumps(text, ensure_ascii=False)}\n" for name, text in variables.items())
    project.write_file(".env", "".join(lines))
    params = {"password": make_secret("param"), "token": "none yet"}
    bodies = {
        "prints": """
    for value in values:
        print(value, [value], json.dumps(value), value.encode(), urllib.parse.quote_plus(value))
        print(pd.Series([("x" * 34) + value]), file=sys.stderr)
    return pd.DataFrame({"value": values, "listed": [[value] for value in values]})""",
        "raises": "    raise ValueError(values)",
    }
    for name, body in bodies.items():
        project.add_python_node(name, COLLECT_SECRETS + body, header=HEADER, top=IMPORTS, **params)
    project.add_sql_node(
        "unnamed", "SELECT '{{ env:SHOP_PASSWORD }}', '{{ token }}'", params=params
    )
    project.add_sql_node(
        "cast", "SELECT '{{ token }}'::INT, '{{ env:SHOP_URL }}'::INT", params=params
    )
    for gap in range(10, 70, 12):
        query = (
            f"SELECT '{{{{ token }}}}',{' ' * gap}absent,{' ' * gap}'{{{{ token }}}}', '{'x' * 99}'"
        )
        project.add_sql_node(f"excerpt_{gap}", query, params=params)
    project.write_file(
        "templates/shown.sql",
        """
        -- @param token: text = "none yet"
        -- @output rows
        SELECT {{ token }} AS value;
        -- @test none_shown: warning
        FROM {{ rows }};
        """,
    )
    project.add_node("transform", "templated", template="shown")
    project.add_node("source", "absent", source="csv", table="data/{{ env:SHOP_PASSWORD }}.csv")
    project.write_file(
        "seeknal/codes/coded.py", "def run(input, options=None):\n    raise KeyError(options)\n"
    )
    project.add_node("code", "coded", code="coded.py", options=params)
    script = "SELECT value::INT FROM input"
    project.add_node("script", "scripted", ["transform.templated"], language="sql", script=script)
    return project


def test_no_command_shows_a_password(leaky_project, monkeypatch):
    project = leaky_project
    flag = ("--params", json.dumps({"token": make_secret("flag"), "pin_secret": 73519}))
    run = project.run(*flag, code=1)
    assert {"transform.prints", "transform.unnamed", "transform.templated"} <= run.computed
    assert {"transform.raises", "code.coded", "script.scripted"} <= run.get_nodes_with_status(
        "FAILED"
    )
    assert project.read_rows("templated") == [(make_secret("flag"),)]

    for command in (
        "init -q",
        "add seeknal",
        "-c user.name=t -c user.email=t@t.invalid commit -qmx",
    ):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    project.add_sql_node(
        "cast", "SELECT '{{ token }}'", params={"password": make_secret("param") + "2"}
    )
    commands = [
        ("plan", *flag),
        ("compile", "unnamed", *flag),
        ("compile", "templated", *flag),
        ("dry-run", project.root / "seeknal/transforms/unnamed.yml", *flag),
        ("dry-run", project.root / "seeknal/transforms/templated.yml", *flag),
        ("diff",),
        ("diff", "--json"),
        ("lineage", "--no-open"),
        ("lineage", "unnamed", "--ascii"),
    ]
    texts = {"run": run.out + run.err}
    for command in commands:
        # Each command starts without registered secrets, as in a new process.
        monkeypatch.setattr(secrets, "process_registry", secrets.SecretRegistry())
        result = project.invoke_cli(*command)
        texts[" ".join(map(str, command[:2]))] = result.out + result.err
    texts["export"] = project.invoke_cli("export", code=2).err
    with project.open_instance() as instance:
        assert_no_leak(texts | dict(iter_written_texts(project, instance)))


@pytest.mark.slow
def test_javascript_and_exposures_show_no_password(project, monkeypatch):
    connections = {
        "shop": {"type": "postgresql", "host": HOST, "port": find_free_port()},
        "mart": {"type": "sqlite", "path": "mart.db"},
    }
    connections["shop"]["password"] = make_secret("profile")
    project.write_file("profiles.yml", json.dumps({"connections": connections}))
    project.write_file(
        ".env", f"SHOP_PASSWORD={json.dumps(make_secret('dotenv'), ensure_ascii=False)}\n"
    )
    params = {"password": make_secret("param"), "token": "none yet"}
    project.add_sql_node("rows", "SELECT '{{ env:SHOP_PASSWORD }}' AS value FROM range(2)")
    gather = "const values = [rows[0].value, params.password, params.token];\n"
    scripts = {
        "logs": "for (const v of values) { console.log(v, [v], {v}, JSON.stringify(v), "
        "encodeURIComponent(v)); console.error(new Error(v)); emit({v}) }",
        "throws": "throw new Error(values.join())",
        "mixes": "emit({v: 1}); emit({v: values[2]})",
    }
    with run_receiver(status=500) as server:
        url = f"{server.url}/addressZq7?sig=addressKx9"
        for name, script in scripts.items():
            keys = {"language": "javascript", "params": params, "notify": {"url": url}}
            project.add_node("script", name, ["transform.rows"], script=gather + script, **keys)
        login = {"auth": ["me", "${SHOP_PASSWORD}"], "headers": {"X-Api-Key": "pairsZq7pairsKx9"}}
        exposures = {
            "refused": ("api", {"url": url, **login}),
            "header": ("api", {"url": url, "headers": {"Authorization": "linesZq7\nlinesKx9"}}),
            "slack": ("notification", {"url": url, "channel": "slack", "message": "{{ token }}"}),
            "down": ("database", {"connection": "shop", "table": "t"}),
            "inline": ("database", {"connection": "shop", "table": "u", **params}),
            "twice": (
                "database",
                {"connection": "mart", "table": "t", "mode": "upsert", "keys": ["value"]},
            ),
            "file": ("file", {"path": "out/{{ env:SHOP_PASSWORD }}.csv"}),
            "blocked": ("file", {"path": "profiles.yml/{{ env:SHOP_PASSWORD }}.csv"}),
        }
        for name, (kind, exposure_params) in exposures.items():
            project.add_node(
                "exposure", name, ["transform.rows"], type=kind, params=exposure_params
            )
        flag = ("--params", json.dumps({"token": make_secret("flag")}))
        run = project.run(*flag, code=1)
    assert run.computed == {"transform.rows", "script.logs", "exposure.file"}
    assert (make_secret("flag"),) in project.read_rows("script.logs")
    messages = [post["body"] for post in server.posts if "data" not in post["body"]]
    assert len(messages) == 3
    texts = {"run": run.out + run.err, "messages": str(messages)}
    previewed = ("dry-run", project.root / "seeknal/exposures/refused.yml")
    for command in (("plan", *flag), ("lineage", "--no-open"), previewed):
        monkeypatch.setattr(secrets, "process_registry", secrets.SecretRegistry())
        result = project.invoke_cli(*command)
        texts[command[0]] = result.out + result.err
    with project.open_instance() as instance:
        assert_no_leak(texts | dict(iter_written_texts(project, instance)))


def test_a_password_from_the_launchpad_shows_in_no_event(leaky_project, capfd):
    config = {"config": {"token": make_secret("launchpad")}}
    job = load_definitions(leaky_project.root).resolve_implicit_global_asset_job_def()
    steps = [
        node.name for node in job.nodes if re.search("prints|raises|cast|templated", node.name)
    ]
    with leaky_project.open_instance() as instance:
        result = job.execute_in_process(
            {"ops": dict.fromkeys(steps, config)}, instance=instance, raise_on_error=False
        )
        assert not result.success
        assert leaky_project.read_rows("templated") == [(make_secret("launchpad"),)]
        assert_no_leak(
            {
                "console": str(capfd.readouterr()),
                **dict(iter_written_texts(leaky_project, instance)),
            }
        )


@pytest.mark.parametrize(
    ("setting", "text", "expected"),
    [
        ("https://ghp_0123456789abcdef@git.invalid/x", "as ghp_0123456789abcdef", "as ********"),
        (
            "https://a.invalid/?auth=true&token=abc123&n=1000",
            "true abc123 1000",
            "true ******** 1000",
        ),
        ("user=admin password='two words'", "admin: two words", "admin: ********"),
        ("pwd=abcdefgh", "x abcde... y ...defgh z abc...", "x ********... y ...******** z abc..."),
    ],
)
def test_only_the_secret_part_of_a_setting_is_masked(setting, text, expected):
    secrets.register_secret(setting, "address")
    assert secrets.mask_secrets(text) == expected


def test_an_export_holds_no_password(project):
    project.write_file(".env", "SHOP_PASSWORD=dotenvZq7dotenvKx9\n")
    project.write_file("profiles.yml", "connections: {shop: {password: profileZq7profileKx9}}")
    project.add_sql_node("t", "SELECT '{{ env:SHOP_PASSWORD }}'")
    project.run()
    project.invoke_cli("export")
    with zipfile.ZipFile(project.root / "target/demo.zip") as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert "seeknal/transforms/t.yml" in texts
    assert_no_leak(texts)


def test_a_run_is_never_repeated_with_the_mask_for_a_password(project):
    project.add_sql_node("t", "SELECT '{{ token }}'", params={"token": "none yet"})
    project.run("--params", "token=flagZq7")
    job = load_definitions(project.root).resolve_implicit_global_asset_job_def()
    with project.open_instance() as instance:
        tags = instance.get_runs()[0].tags
        assert not job.execute_in_process(tags=tags, raise_on_error=False).success
    assert project.read_rows("t") == [("flagZq7",)]
