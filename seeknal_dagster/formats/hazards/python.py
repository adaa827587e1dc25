"""Hazards in a Python script."""

import ast
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from seeknal_dagster.common.errors import ProjectError
from seeknal_dagster.formats.hazards import Hazard, ScanResult, create_hazard, index_rules_by_name
from seeknal_dagster.formats.python.modules import Module, ModuleLoader, parse_python
from seeknal_dagster.formats.python.purity import find_python_impurity
from seeknal_dagster.formats.python.scripts import serialize_ast
from seeknal_dagster.graph.scripts import UNLISTED_IMPORT

_BUILTINS = index_rules_by_name(
    {
        "dynamic-code": "eval exec compile",
        "module-loading": "__import__",
        "file-access": "open",
        "host-access": "__builtins__ breakpoint",
    }
)
_IMPORTED_NAMES = index_rules_by_name(
    {
        "dynamic-code": "builtins.eval builtins.exec builtins.compile runpy",
        "module-loading": "importlib builtins.__import__",
        "file-access": "builtins.open io.open codecs.open os.open os.listdir os.scandir os.walk "
        "os.remove shutil",
        "network-access": "socket ssl http.client http.server urllib.request ftplib smtplib",
        "host-access": "subprocess multiprocessing ctypes os.system os.popen os.fork os.environ "
        "os.getenv",
    }
)
_ATTRIBUTES = {"__subclasses__", "__globals__", "__builtins__", "__import__", "f_back", "f_globals"}
# The sandbox may run a newer Python version than this process.
_STANDARD_LIBRARY = sys.stdlib_module_names | {"annotationlib", "compression"}


def scan_python(text: str, libraries: Collection[str], modules: ModuleLoader) -> ScanResult:
    """Return the hazards, normalized code and impurity of the script `text`.

    `libraries` lists the modules that it may import besides the standard library.
    """
    try:
        tree = parse_python(text, "script")
    except ProjectError as error:
        [diagnostic] = error.diagnostics
        line = diagnostic.position.line
        return ScanResult([Hazard(line, "syntax", diagnostic.message, diagnostic.hint)])
    module = Module(modules, Path("script"), "script", text, tree)
    hazards = [*_find_unlisted_imports(tree, libraries), *_find_hazards(module)]
    return ScanResult(hazards, serialize_ast(tree), find_python_impurity(tree, module))


def _list_imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _find_unlisted_imports(tree: ast.Module, libraries: Collection[str]) -> Iterator[Hazard]:
    for node in ast.walk(tree):
        for name in {path.partition(".")[0] or "." for path in _list_imports(node)}:
            if (
                name not in _STANDARD_LIBRARY
                and name not in libraries
                and isinstance(node, ast.stmt)
            ):
                hint = (
                    "Add it to the node's `libraries`, and to `scripts.allowed_libraries` in "
                    "seeknal_project.yml."
                )
                yield Hazard(node.lineno, "unlisted-import", UNLISTED_IMPORT.format(name), hint)


def _get_bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    # A function, a class, a caught exception, or what a pattern captures.
    return None if isinstance(node, ast.alias) else getattr(node, "name", None)


def _find_hazards(module: Module) -> Iterator[Hazard]:
    # A script may call a variable `open`, or take `compile` from `re`.
    bound_names = {*module.imports, *map(_get_bound_name, ast.walk(module.tree))}
    bound_names |= {"compile"} if "*re" in bound_names else set()
    for node in ast.walk(module.tree):
        if not isinstance(node, ast.expr | ast.stmt):
            continue
        if isinstance(node, ast.Name) and node.id in _BUILTINS and node.id not in bound_names:
            yield create_hazard(node.lineno, _BUILTINS[node.id], node.id)
        elif isinstance(node, ast.Attribute):
            if node.attr in _ATTRIBUTES:
                yield create_hazard(node.lineno, "host-access", node.attr)
            elif (dotted := module.resolve_name(node)) and dotted in _IMPORTED_NAMES:
                yield create_hazard(node.lineno, _IMPORTED_NAMES[dotted], dotted)
        for path in _list_imports(node):
            for name in _IMPORTED_NAMES:
                if f"{path}.".startswith(f"{name}."):
                    yield create_hazard(node.lineno, _IMPORTED_NAMES[name], name)
