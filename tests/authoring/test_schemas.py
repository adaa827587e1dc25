import json
import re
from functools import cache

import pytest
from jsonschema import Draft7Validator

from seeknal_dagster.editing.drafts.draft_templates import YAML_BODIES
from seeknal_dagster.formats.json_schemas import SCHEMA_NAMES, build_schema_text
from seeknal_dagster.formats.syntax.yaml_parser import parse_yaml
from tests.projects import REPOSITORY


@cache
def get_validator(name):
    return Draft7Validator(json.loads(build_schema_text(name)))


def list_errors(name, text):
    documents = parse_yaml(text, name)
    return [
        error.message
        for document in documents
        for error in get_validator(name).iter_errors(document.data)
    ]


@pytest.mark.parametrize("name", SCHEMA_NAMES)
def test_the_command_prints_a_valid_schema(project, name):
    Draft7Validator.check_schema(json.loads(project.invoke_cli("schema", name).out))


def test_generated_files_match_their_referenced_schemas(project):
    project.invoke_cli("init", "--force")
    for kind in (kind for kind in YAML_BODIES if not kind.startswith("common")):
        project.invoke_cli("draft", kind, f"my_{kind}")
    project.invoke_cli("apply", "draft_rule_my_rule.yml")
    for path in project.root.rglob("*.yml"):
        text = path.read_text()
        schema = path.parent / re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
        assert schema.read_text() == build_schema_text(schema.stem)
        assert list_errors(schema.stem, text) == [], path


def test_the_examples_in_the_docs_are_accepted():
    pages = "".join(path.read_text() for path in (REPOSITORY / "docs").glob("*.md"))
    names = {"seeknal_project.yml": "project", "profiles.yml": "profiles"}
    examples = re.findall(r"```yaml\n# (seeknal\S+\.yml|profiles\.yml)\n(.*?)```", pages, re.DOTALL)
    assert len(examples) > 10
    for path, text in examples:
        name = names.get(path, "common" if "/common/" in path else "node")
        assert list_errors(name, text) == [], text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("node", "kind: sauce\nname: a"),
        ("node", "kind: transform\nname: a"),
        ("node", "kind: transform\nname: a\ntemplate: t\nparms: {}"),
        ("node", "kind: script\nname: a\nlanguage: ruby\nscript: x"),
        ("node", "kind: source\nname: a\nsource: csv\nparams: {skip: many}"),
        ("node", "kind: source\nname: a\nsource: csv\ntests: [{notnull: [a]}]"),
        ("node", "kind: exposure\nname: a\ntype: file\nparams: {format: xml}"),
        ("project", "store: sqlite"),
        ("project", "schedules: {nightly: {select: a}}"),
        ("profiles", "connections: [a]"),
        ("common", "rules: [{value: a}]"),
    ],
)
def test_invalid_documents_are_rejected(name, text):
    assert list_errors(name, text)
