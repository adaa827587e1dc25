"""Parses a project's Python files and resolves their imported names."""

import ast
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError
from seeknal_dagster.formats.files import ProjectFiles, format_path
from seeknal_dagster.formats.syntax.documents import SourceRange

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(eq=False)
class Module:
    """One parsed Python file. `file` is its path as diagnostics show it."""

    modules: "ModuleLoader"
    path: Path
    file: str
    text: str
    tree: ast.Module
    analysis_results: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """The storage of `cache_per_module`."""

    def get_position(self, node: ast.expr | ast.stmt | ast.keyword) -> Position:
        """Return the position of `node` in this file."""
        return Position(self.file, *self.get_range(node))

    def get_range(self, node: ast.expr | ast.stmt | ast.keyword) -> SourceRange:
        """Return the range of `node`, with columns in characters instead of UTF-8 bytes."""
        end_line = node.end_lineno or node.lineno
        column = self._get_column(node.lineno, node.col_offset)
        return node.lineno, column, end_line, self._get_column(end_line, node.end_col_offset or 0)

    @cached_property
    def imports(self) -> dict[str, str]:
        """The dotted path of each name that is imported anywhere in the file."""
        statements = (n for n in ast.walk(self.tree) if isinstance(n, ast.Import | ast.ImportFrom))
        return dict(binding for node in statements for binding in self.list_bindings(node))

    def list_bindings(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
        """Yield each name that `node` binds, with its dotted path. `*` binds `*<module>`."""
        for alias in node.names:
            if isinstance(node, ast.Import):
                root_name = alias.name.partition(".")[0]
                yield alias.asname or root_name, alias.name if alias.asname else root_name
            else:
                base = self._get_absolute_module(node)
                name = f"*{base}" if alias.name == "*" else alias.asname or alias.name
                yield name, f"{base}.{alias.name}".lstrip(".")

    @cached_property
    def global_names(self) -> set[str]:
        """The names that the top level defines or assigns."""
        names = (node for node in walk_scope(self.tree) if isinstance(node, ast.Name))
        return {*self.definitions, *(n.id for n in names if isinstance(n.ctx, ast.Store))}

    @cached_property
    def imported_paths(self) -> list[str]:
        modules = (
            a.name for n in ast.walk(self.tree) if isinstance(n, ast.Import) for a in n.names
        )
        members = (
            f"{self._get_absolute_module(node)}.{alias.name}".lstrip(".")
            for node in ast.walk(self.tree)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        )
        return sorted({*modules, *members})

    @cached_property
    def definitions(self) -> dict[str, Function | ast.ClassDef]:
        nodes = (n for n in walk_scope(self.tree) if isinstance(n, Function | ast.ClassDef))
        return {node.name: node for node in nodes}

    def resolve_name(self, node: ast.expr) -> str | None:
        """Return the dotted path of `node`, such as 'pandas.read_csv' for `pd.read_csv`.

        The result is None unless `node` starts with an imported name.
        """
        if isinstance(node, ast.Attribute):
            base = self.resolve_name(node.value)
            return base and f"{base}.{node.attr}"
        if not isinstance(node, ast.Name):
            return None
        if node.id in self.imports or node.id in self.definitions:
            return self.imports.get(node.id)
        star_modules = [name[1:] for name in self.imports if name.startswith("*")]
        for base in star_modules:
            module = self.modules.find_module(base, self)
            if module and node.id in module.text:
                return f"{base}.{node.id}"
        for base in star_modules:
            if f"{base}.".startswith("seeknal.pipeline."):
                return f"{base}.{node.id}"
        return None

    def resolve_member(self, dotted_name: str) -> "tuple[Module, str] | None":
        """Return the project module that defines `dotted_name` and the name in it, or None."""
        module_name, _, name = dotted_name.rpartition(".")
        module = self.modules.find_module(module_name, self)
        return (module, name) if module else None

    @cached_property
    def _encoded_lines(self) -> list[bytes]:
        return self.text.encode().splitlines()

    def _get_column(self, line: int, byte_offset: int) -> int:
        return len(self._encoded_lines[line - 1][:byte_offset].decode(errors="replace")) + 1

    def _get_absolute_module(self, node: ast.ImportFrom) -> str:
        package = Path(self.file).parts[: -node.level] if node.level else ()
        return ".".join([*package, *filter(None, [node.module])])


class ModuleLoader:
    """Parses each Python file of a project at most once."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self.root = files.root
        self._parsed: dict[Path, Module] = {}
        self._paths: dict[tuple[str, Path], Path | None] = {}

    def load_module(self, path: Path) -> Module:
        """Return the module in the file `path`, or raise ProjectError if it is invalid."""
        if path not in self._parsed:
            file, text = format_path(path, self.root), self._files.read_text(path)
            self._parsed[path] = Module(self, path, file, text, parse_python(text, file))
        return self._parsed[path]

    def find_module(self, dotted_name: str, importer: Module) -> Module | None:
        """Return the project module `dotted_name`, or None if it is missing or is `importer`.

        The search order is the same as at run time: the project root, then the directory of
        `importer`.
        """
        key = dotted_name, importer.path.parent
        if key not in self._paths:
            self._paths[key] = self._locate_module(*key)
        path = self._paths[key]
        return self.load_module(path) if path and path != importer.path else None

    def _locate_module(self, dotted_name: str, importer_directory: Path) -> Path | None:
        parts = dotted_name.split(".")
        if not dotted_name or parts[:2] == ["seeknal", "pipeline"] or parts[-1] == "*":
            return None
        is_standard = parts[0] in sys.stdlib_module_names
        for directory in [self.root] if is_standard else [self.root, importer_directory]:
            base = directory.joinpath(*parts)
            for path in (base / "__init__.py", base.with_name(f"{base.name}.py")):
                if self._files.is_file(path):
                    return path
        return None


def cache_per_module(
    analyze: Callable[[Module, *Arguments], T],
) -> Callable[[Module, *Arguments], T]:
    """Memoize `analyze` on its module argument, so that no result outlives the project's load."""

    @wraps(analyze)
    def get_result(module: Module, *arguments: *Arguments) -> T:
        key = analyze, *arguments
        if key not in module.analysis_results:
            module.analysis_results[key] = analyze(module, *arguments)
        result: T = module.analysis_results[key]
        return result

    return get_result


def list_project_modules(module: Module) -> list[Module]:
    """Return `module`, followed by the project modules that it imports transitively."""
    modules = [module]
    for importer in modules:
        for path in importer.imported_paths:
            parts = path.split(".")
            for length in range(1, len(parts) + 1):
                other = module.modules.find_module(".".join(parts[:length]), importer)
                if other and other not in modules:
                    modules.append(other)
    return modules


def parse_python(text: str, file: str) -> ast.Module:
    """Parse `text`, or raise ProjectError with a position in `file`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, file)
    except SyntaxError as error:
        hint = f"Correct the syntax for Python {sys.version_info[0]}.{sys.version_info[1]}."
        # CPython sets an unknown offset to None, 0 or -1.
        column, end_column = (max(n or 0, 0) or None for n in (error.offset, error.end_offset))
        end_line = error.end_lineno if end_column else None
        position = Position(file, error.lineno or 1, column, end_line, end_column)
        raise ProjectError.at_position(
            position, f"Invalid Python: {error.msg}.", hint, code=DiagnosticCode.SYNTAX_ERROR
        ) from None
    except (ValueError, RecursionError, MemoryError):
        message = "Invalid Python: it has a NUL character, or nests too deeply."
        raise ProjectError.at_position(
            Position(file),
            message,
            "Simplify it, and save it as UTF-8.",
            code=DiagnosticCode.SYNTAX_ERROR,
        ) from None


def walk_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """Yield the AST nodes of `scope`, without entering nested functions or classes."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function | ast.ClassDef):
            pending += list(ast.iter_child_nodes(node))[::-1]
