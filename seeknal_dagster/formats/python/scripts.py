"""Builds the `Script` of a Python file: its dependencies, code digest and purity."""

import ast
import re
import tomllib
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.formats.python.modules import (
    Function,
    Module,
    cache_per_module,
    list_project_modules,
)
from seeknal_dagster.formats.python.purity import find_python_impurity
from seeknal_dagster.graph.scripts import Script

_HEADER = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_HEADER_START = re.compile(r"^#\s*///\s*script\s*$", re.MULTILINE)
_RUNTIME_PACKAGES = ("seeknal", "seeknal-dagster")


class _StatementSummary(NamedTuple):
    code: str
    names: frozenset[str]
    impurity: str | None


def list_imported_libraries(module: Module) -> set[str]:
    """Return the top-level names that `module` and its project modules import."""
    paths = (path for imported in list_project_modules(module) for path in imported.imported_paths)
    return {path.partition(".")[0] for path in paths}


def read_script(
    module: Module, packages: Iterable[str] = (), other_nodes: Collection[Function] = ()
) -> Script:
    """Return the script that runs `module`.

    Args:
        module: The file to run.
        packages: Requirements to add to the header unless it lists the same package.
        other_nodes: Functions to exclude from the digest unless the remaining code refers to them.

    Raises:
        ProjectError: If the header or an imported project module is invalid.
    """
    header = read_script_header(module) or {}
    required = {get_package_name(text): text for text in ["pyarrow", *packages]}
    declared = [
        text
        for text in header.get("dependencies", [])
        if get_package_name(text) not in _RUNTIME_PACKAGES
    ]
    added = [text for name, text in required.items() if name not in map(get_package_name, declared)]
    header = {**header, "dependencies": sorted({*declared, *added})}

    first, *others = list_project_modules(module)
    statements = _exclude_other_nodes(first, other_nodes) + [
        s for m in others for s in _summarize_statements(m).values()
    ]
    installed = {get_package_name(text) for text in header["dependencies"]}
    impurity = next(filter(None, (statement.impurity for statement in statements)), None)
    return Script(
        file=module.file,
        header=dict(sorted(header.items())),
        imports=tuple(sorted(list_imported_libraries(module) | (installed & {*required}))),
        code_digest=compute_digest([statement.code for statement in statements]),
        impurity=impurity,
        sources={imported.file: imported.text for imported in (first, *others)},
        added_packages=tuple(sorted(map(get_package_name, added))),
    )


@lru_cache(maxsize=1024)
def get_package_name(requirement: str) -> str:
    """Return the canonical package name in `requirement`, or raise InvalidRequirement."""
    return canonicalize_name(Requirement(requirement).name)


def read_script_header(module: Module) -> dict[str, Any] | None:
    """Return the PEP 723 metadata of `module` with absolute paths, or None if it has no header.

    Raises:
        ProjectError: If the header is invalid.
    """
    start = _HEADER_START.search(module.text)
    if start is None:
        return None
    position = Position(module.file, module.text.count("\n", 0, start.start()) + 1)

    def create_error(message: str) -> ProjectError:
        hint = (
            'Expected `# /// script`, `# dependencies = ["pandas"]`, `# ///`, on consecutive lines.'
        )
        return ProjectError.at_position(
            position, f"Invalid PEP 723 header: {message}.", hint, code=DiagnosticCode.SYNTAX_ERROR
        )

    block = _HEADER.match(module.text, start.start())
    if block is None:
        raise create_error("it is not closed, or one of its lines does not start with `# `")
    try:
        header = tomllib.loads("\n".join(line[2:] for line in block[1].splitlines()))
        dependencies = header.get("dependencies", [])
        if not isinstance(dependencies, list):
            raise TypeError("`dependencies` must be a list")
        for requirement in dependencies:
            get_package_name(requirement)
        _check_uv_settings(header.get("tool", {}))
        SpecifierSet(header.get("requires-python", ""))
    except (tomllib.TOMLDecodeError, InvalidRequirement, InvalidSpecifier, TypeError) as error:
        raise create_error(str(error).splitlines()[0]) from None
    _make_paths_absolute(header.get("tool"), module)
    if dependencies:
        header["dependencies"] = [_make_url_absolute(text, module) for text in dependencies]
    return header


def _check_uv_settings(tool: object) -> None:
    """Raise TypeError unless the settings that the engine extends have their documented types."""
    settings = tool.get("uv", {}) if isinstance(tool, dict) else None
    if not isinstance(settings, dict):
        raise TypeError("`tool.uv` must be a table")
    for key, value in settings.items():
        is_requirement_list = key.endswith("-dependencies") and key != "extra-build-dependencies"
        if is_requirement_list and not isinstance(value, list):
            raise TypeError(f"`tool.uv.{key}` must be a list")


def _make_url_absolute(requirement: str, module: Module) -> str:
    """Rewrite `name @ ../path` as a file URL."""
    url = "@" in requirement and Requirement(requirement).url
    if not url or "://" in url:
        return requirement
    path = (module.path.parent / url.removeprefix("file:")).resolve()
    head, _, tail = requirement.rpartition(url)
    return f"{head}{path.as_uri()}{tail}"


def _make_paths_absolute(value: Any, module: Module) -> None:
    """Resolve the relative paths in `value`, which uv would resolve against the launcher."""
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        _make_paths_absolute(item, module)
    if isinstance(value, dict):
        if isinstance(value.get("path"), str):
            value["path"] = str((module.path.parent / value["path"]).resolve())
        if isinstance(url := value.get("url"), str) and ":" not in url and "$" not in url:
            value["url"] = str((module.path.parent / url).resolve())
        if isinstance(links := value.get("find-links"), list):
            value["find-links"] = [
                link if "://" in str(link) else str(module.path.parent / str(link))
                for link in links
            ]


def serialize_ast(tree: ast.AST) -> str:
    """Serialize `tree` without positions.

    Unlike `ast.dump`, this accepts long `elif` chains and integers of any length.
    """

    def serialize_field(value: object) -> object:
        if isinstance(value, list):
            return list(map(serialize_field, value))
        return () if isinstance(value, ast.AST) else [hex(value)] if type(value) is int else value

    return repr(
        [
            (type(node).__name__, [serialize_field(value) for _, value in ast.iter_fields(node)])
            for node in ast.walk(tree)
        ]
    )


@cache_per_module
def _summarize_statements(module: Module) -> dict[ast.stmt, _StatementSummary]:
    return {
        statement: _StatementSummary(
            compute_digest(serialize_ast(statement)),
            frozenset(node.id for node in ast.walk(statement) if isinstance(node, ast.Name)),
            find_python_impurity(statement, module),
        )
        for statement in module.tree.body
    }


def _exclude_other_nodes(
    module: Module, other_nodes: Collection[Function]
) -> list[_StatementSummary]:
    statements = _summarize_statements(module)
    excluded = {function.name: function for function in other_nodes if function in statements}
    included = [summary for node, summary in statements.items() if node not in excluded.values()]
    for summary in included:
        included += [
            statements[excluded.pop(name)] for name in sorted(summary.names & excluded.keys())
        ]
    return included
