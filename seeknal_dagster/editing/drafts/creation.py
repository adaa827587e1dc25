"""Renders a draft from the project's tables and columns, so that it is valid as written."""

import json
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from packaging.requirements import InvalidRequirement, Requirement

from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.editing.drafts import draft_templates
from seeknal_dagster.formats.json_schemas import build_schema_header
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier

_SOURCE_TYPES = {".csv": "csv", ".parquet": "parquet", ".json": "json", ".jsonl": "jsonl"}
_SOURCE_TYPES |= {".tsv": "csv", ".xlsx": "excel"}
_YAML_KEYWORDS = ("true", "false", "null")


@dataclass(frozen=True)
class DraftOptions:
    """The node to draft."""

    kind: str
    name: str
    description: str | None
    is_python: bool
    dependencies: Sequence[str]
    ref: str | None
    columns: Sequence[tuple[str, str]]
    """The input's names and types, if it has been stored."""


def parse_draft_kind(text: str) -> str:
    """Return the kind that `text` names, in snake case, or raise UsageError."""
    kind = text.lower().replace("-", "_")
    if kind not in draft_templates.YAML_BODIES:
        raise UsageError(
            f"There is no kind '{text}'. {suggest_name(kind, draft_templates.YAML_BODIES)}"
        )
    return kind


def render_draft_files(options: DraftOptions, root: Path) -> dict[Path, str]:
    """Return the text of each file of the draft, by path. The draft itself is first.

    Raises:
        UsageError: If the name is invalid, or an option does not apply to the kind.
    """
    kind, name = options.kind, options.name
    if not re.fullmatch(r"\w[\w-]*", name):
        raise UsageError(f"'{name}' cannot name a node's file. Use letters, digits, _ and -.")
    if options.ref is None and kind not in draft_templates.KINDS_WITHOUT_INPUT:
        raise UsageError(
            f"A {kind} reads a table, and the project has none. Draft and apply a source first."
        )
    is_decorated = options.is_python and kind in draft_templates.DECORATOR_PARTS
    if options.is_python and not is_decorated and kind not in ("code", "script"):
        choices = ", ".join([*draft_templates.DECORATOR_PARTS, "code", "script"])
        raise UsageError(f"A {kind} has no Python form. --python applies to {choices}.")
    if options.dependencies and not (is_decorated or kind == "code"):
        raise UsageError("--deps lists the packages of a Python file. Add --python, or omit it.")
    node_kind = "transform" if kind == "template" else kind
    path, values = root / f"draft_{node_kind}_{name}.yml", _get_template_values(options, root)
    if is_decorated:
        return {path.with_suffix(".py"): _render_decorated_file(options, values)}

    body = (
        draft_templates.PYTHON_SCRIPT
        if options.is_python and kind == "script"
        else draft_templates.YAML_BODIES[kind]
    )
    lines = [build_schema_header("node", root, root)] if not kind.startswith("common") else []
    lines += [
        f"kind: {node_kind.replace('common_', 'common-')}\n",
        f"name: {_format_yaml_scalar(name)}\n",
    ]
    if options.description:
        lines.append(f"description: {_format_yaml_scalar(options.description)}\n")
    files = {path: "".join(lines) + Template(body).substitute(values)}
    if kind == "code":
        files[path.with_suffix(".py")] = (
            Template(draft_templates.CODE_FILE).substitute(values).lstrip()
        )
    if kind == "template":
        files[root / "templates" / f"{name}.sql"] = draft_templates.TEMPLATE_FILE
    return files


def _get_template_values(options: DraftOptions, root: Path) -> dict[str, str]:
    name, ref = options.name, options.ref
    types = {column: parse_type(data_type) for column, data_type in options.columns}
    times = [column for column, data_type in types.items() if data_type.is_date_or_timestamp]
    numbers = [column for column, data_type in types.items() if data_type.is_number]
    names = [column for column, _ in options.columns] or ["id"]
    key = next((column for column in names if column.lower().endswith("_id")), names[0])
    suffix = next((s for s in _SOURCE_TYPES if (root / "data" / f"{name}{s}").exists()), ".csv")
    entity = re.sub(r"\W", "_", key.lower()).removesuffix("_id") if key.lower() != "id" else "item"
    raw_values = {
        "name": name,
        "ref": ref or "",
        "key": key,
        "time": times[0] if times else "day",
        "number": numbers[-1] if numbers else "amount",
        "entity": entity,
        "entity_key": f"{entity}_id",
        "source": _SOURCE_TYPES[suffix],
        "table": f"data/{name}{suffix}",
        "export": f"target/exports/{name}.csv",
        "code": f"draft_code_{name}.py",
        "condition": f"{quote_identifier(key)} IS NOT NULL",
        "expression": f"upper({quote_identifier(key)}::VARCHAR)",
    }
    values = {key: _format_yaml_scalar(text) for key, text in raw_values.items()}
    values |= {
        f"py_{key}": json.dumps(text, ensure_ascii=False) for key, text in raw_values.items()
    }
    return values | {
        "sql_key": quote_identifier(key),
        "sql_time": quote_identifier(raw_values["time"]),
        "inputs": Template(draft_templates.INPUTS).substitute(values) if ref else "",
        "query": "SELECT * FROM input_0" if ref else "SELECT 1 AS id",
        "frame": f"ctx.ref({values['py_ref']})" if ref else 'ctx.duckdb.sql("SELECT 1 AS id").df()',
        "header": _render_script_header(options),
    }


def _render_decorated_file(options: DraftOptions, values: dict[str, str]) -> str:
    keywords, body = (
        Template(text).substitute(values) for text in draft_templates.DECORATOR_PARTS[options.kind]
    )
    if options.description:
        keywords += f"    description={json.dumps(options.description, ensure_ascii=False)},\n"
    function = options.name.replace("-", "_")
    if not function.isidentifier() or keyword.iskeyword(function) or function == options.kind:
        function = f"make_{function}"
    function_values = {
        "kind": options.kind,
        "keywords": keywords,
        "body": body,
        "function": function,
    }
    return Template(draft_templates.DECORATED_FILE).substitute(values | function_values)


def _render_script_header(options: DraftOptions) -> str:
    packages = {} if options.kind in ("source", "code") else {"pandas": "pandas"}
    for text in options.dependencies:
        try:
            packages[Requirement(text).name.lower()] = text
        except InvalidRequirement:
            raise UsageError(
                f"'{text}' is not a package. Write --deps pandas,scipy>=1.14."
            ) from None
    if options.kind == "code" and not packages:
        return ""
    dependency_lines = "".join(f"#     {json.dumps(text)},\n" for text in packages.values())
    return (
        '# /// script\n# requires-python = ">=3.11"\n'
        f"# dependencies = [\n{dependency_lines}# ]\n# ///\n"
    )


def _format_yaml_scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[^\W\d][\w./-]*", text) and text.lower() not in _YAML_KEYWORDS
    return text if is_plain else json.dumps(text, ensure_ascii=False)
