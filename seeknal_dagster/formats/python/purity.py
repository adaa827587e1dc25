"""Infers from its source whether Python code reads or writes anything except its tables.

Native readers bypass audit hooks, so only the source can be analyzed. Code is pure if each imported
name, builtin and called method is in `pure_names.txt` or is defined in the project.
"""

import ast
import builtins
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from seeknal_dagster.common.name_lists import read_name_lists
from seeknal_dagster.formats.python.modules import (
    Function,
    Module,
    cache_per_module,
    list_project_modules,
)
from seeknal_dagster.formats.python.query_text import runs_unknown_query
from seeknal_dagster.sql.purity import find_text_impurity

# These tables give the reason. `_IMPURITY_BY_NAME` also covers uncalled attributes, which
# cannot be allowlisted because any of them may be a column.
_IMPURITY_BY_MODULE = {
    "the clock": ("time", "pendulum", "arrow"),
    "a random source": ("random", "secrets", "uuid"),
    "the environment": ("os", "sys", "platform", "getpass"),
    "the network": ("requests", "httpx", "urllib", "socket", "http", "boto3"),
    "an undeclared file": ("pathlib", "glob", "io", "shutil"),
}
_IMPURITY_BY_NAME = {
    "the clock": r"(utc)?now|today",
    "a random source": r"random\w*|rand(n|int)?|rvs|sample(_points)?|shuffle|default_rng|BNode"
    r"|uuid\d",
    "the environment": r"environ|getenv|fromtimestamp|astimezone",
    "the network": r"llm|flight|fs",
    "an undeclared file": r"open(_\w+)?|(read|scan|sink|write)(_\w+)?|load(txt|mat)?|genfromtxt"
    r"|from(file|regex|_file|_parquet|_postgis|_csv\w*)|memmap|memory_map|datasets?|connect|parse"
    r"|\w*File|HDFStore|Excel\w+|Parquet\w+|save\w*|dump|project_path|target_dir|(de)?serialize"
    r"|tofile|to_(csv|parquet|excel|json|pickle|feather|sql|file|hdf|orc|html|xml|stata|postgis)",
    "dynamically loaded code": r"eval|exec|getattr|globals"
    r"|__(import|file|dict|globals|builtins|subclasses|getattribute)__",
}
_NAME_PATTERNS = {reason: re.compile(pattern) for reason, pattern in _IMPURITY_BY_NAME.items()}
_BUILTIN_NAMES = frozenset({*vars(builtins), "__file__", "__builtins__"})
_MAX_REEXPORT_DEPTH = 20


def find_python_impurity(statement: ast.AST, module: Module) -> str | None:
    """Return what `statement` may read, such as 'the clock', or None if it is pure."""
    pending: list[tuple[ast.AST, bool]] = [(statement, True)]
    called: set[ast.AST] = set()
    bound_names = _list_bound_names(statement)
    while pending:
        node, checks_text = pending.pop()
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue  # a docstring
        if isinstance(node, ast.Name | ast.Attribute) and (
            dotted_name := module.resolve_name(node)
        ):
            if impurity := _check_import(dotted_name, module, node in called):
                return impurity
            continue
        match node:
            case ast.Call(function):
                called.add(function)
                is_unknown = runs_unknown_query(node, statement, module)
                impurity = (
                    "anything, through a computed query" if is_unknown else _check_rank_call(node)
                )
            case ast.Attribute(_, name):
                impurity = _check_attributes([name], module, node in called)
            case ast.Name(name, ast.Load()) if name in _BUILTIN_NAMES:
                impurity = None if node in bound_names else _check_builtin(name, module)
            case ast.Constant(value) if checks_text:
                impurity = find_text_impurity(value)
            case ast.Import() | ast.ImportFrom():
                impurity = _check_import_statement(node, module)
            case _:
                impurity = None
        if impurity:
            return impurity
        # Strings in pipeline decorators are settings, and the runner checks the params.
        pipeline_decorators = [
            decorator
            for decorator in getattr(node, "decorator_list", ())
            if isinstance(decorator, ast.Call)
            and (module.resolve_name(decorator.func) or "").startswith("seeknal.pipeline.")
        ]
        for child in ast.iter_child_nodes(node):
            is_setting = checks_text and child in pipeline_decorators
            pending.append((child, checks_text and not is_setting))
            if is_setting:  # a call among the arguments may use its text: pd.Timestamp("now")
                pending += [(call, True) for call in _list_library_calls(child, module)]
    return None


@cache
def _get_pure_names() -> dict[str, frozenset[str]]:
    return read_name_lists(Path(__file__).with_name("pure_names.txt"))


@cache
def _get_pure_methods() -> frozenset[str]:
    sections = _get_pure_names().items()
    return frozenset().union(*(names for title, names in sections if title.startswith("methods ")))


def _list_library_calls(decorator: ast.AST, module: Module) -> Iterator[ast.Call]:
    for node in ast.walk(decorator):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") != "dict":
            dotted_name = module.resolve_name(node.func) or ""
            if not dotted_name.startswith("seeknal.pipeline."):
                yield node


def _list_bound_names(statement: ast.AST) -> set[ast.Name]:
    """Return the uses of variables, such as `input` or `id`, that shadow a builtin."""
    uses: set[ast.Name] = set()
    comprehensions = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
    for scope in ast.walk(statement):
        if isinstance(scope, (Function, ast.Lambda, *comprehensions)):
            nodes = list(ast.walk(scope))
            if variables := _BUILTIN_NAMES.intersection(map(_get_bound_name, nodes)):
                uses.update(n for n in nodes if isinstance(n, ast.Name) and n.id in variables)
    return uses


def _get_bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, Function | ast.ClassDef) else None


def _check_builtin(name: str, module: Module) -> str | None:
    value = vars(builtins).get(name)
    is_exception = isinstance(value, type) and issubclass(value, BaseException)
    if is_exception or name in _get_pure_names()["builtins"] or name in module.global_names:
        return None
    return _get_name_reason([name]) or f"anything, through {name}()"


def _check_rank_call(call: ast.Call) -> str | None:
    """Detect `rank(method="random")`, with which Polars breaks ties at random."""
    if "rank" not in getattr(call.func, "attr", ""):
        return None
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_random = any(isinstance(node, ast.Constant) and node.value == "random" for node in arguments)
    return "a random source" if is_random else None


def _check_attributes(names: list[str], module: Module, is_called: bool) -> str | None:
    """Check `.a.b` on an object of unknown type. `is_called` applies to the last of `names`."""
    if reason := _get_name_reason(names):
        return reason
    if not (names and is_called) or names[-1] in _get_pure_methods():
        return None
    return (
        None if names[-1] in _list_project_members(module) else f"anything, through .{names[-1]}()"
    )


@cache_per_module
def _list_project_members(module: Module) -> frozenset[str]:
    """Return the methods and attributes that the project defines.

    Their code is checked at its definition.
    """
    names: set[str | None] = set()
    trees = (imported.tree for imported in list_project_modules(module))
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                targets = getattr(member, "targets", [getattr(member, "target", member)])
                names.update(map(_get_bound_name, targets))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
    return frozenset(filter(None, names))


def _check_import_statement(node: ast.Import | ast.ImportFrom, module: Module) -> str | None:
    """Check the imports whose uses cannot be recognized: by `*`, or under an ambiguous name."""
    for name, dotted_name in module.list_bindings(node):
        if name.startswith("*"):
            base = name[1:]
            is_known = base in ("math", "typing") or f"{base}.".startswith("seeknal.pipeline.")
            if not (is_known or module.modules.find_module(base, module)):
                return f"anything, through `from {base} import *`"
        elif module.imports[name] != dotted_name and (
            impurity := _check_import(dotted_name, module, False)
        ):
            return impurity
    return None


def _get_name_reason(names: Iterable[str]) -> str | None:
    patterns = _NAME_PATTERNS.items()
    return next(
        (reason for name in names for reason, regex in patterns if regex.fullmatch(name)), None
    )


def _check_import(dotted_name: str, module: Module, is_called: bool, depth: int = 0) -> str | None:
    parts = dotted_name.split(".")
    pure_names = _get_pure_names()
    for length in range(len(parts) - 1, 0, -1):
        owner, (member, *attributes) = ".".join(parts[:length]), parts[length:]
        if owner in pure_names["modules"]:
            reason = _get_name_reason([member])
            return reason or _check_attributes(attributes, module, False)
        if owner != "modules" and member in pure_names.get(owner, ()):
            is_pipeline_api = owner == "seeknal.pipeline"
            return _check_attributes(attributes, module, is_called and not is_pipeline_api)
    # A library comes first, because a sibling node file may have the same name.
    for impurity, libraries in _IMPURITY_BY_MODULE.items():
        if parts[0] in libraries:
            return impurity
    if parts[0] in _get_known_libraries() or dotted_name.startswith("seeknal.pipeline."):
        return _get_name_reason(parts[1:]) or f"anything, through {dotted_name}"
    for length in range(len(parts), 0, -1):
        if depth < _MAX_REEXPORT_DEPTH and (
            defining_module := module.modules.find_module(".".join(parts[:length]), module)
        ):
            # A project module is checked by its own source, except for the names it re-exports.
            name, *attributes = parts[length:] or [""]
            if reexported := name and defining_module.resolve_name(ast.Name(name)):
                return _check_import(
                    ".".join([reexported, *attributes]), defining_module, is_called, depth + 1
                )
            if name in defining_module.global_names or name == "":
                return _check_attributes(attributes, module, is_called)
    return f"anything, through {parts[0]}"


@cache
def _get_known_libraries() -> frozenset[str]:
    pure_names = _get_pure_names()
    modules = {*pure_names["modules"], *pure_names} - {"modules", "seeknal.pipeline"}
    return frozenset(name.partition(".")[0] for name in modules)
