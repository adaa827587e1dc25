"""Detects queries whose text comes from input rows instead of the source or the params."""

import ast

from seeknal_dagster.formats.python.modules import Module

_QUERY_METHODS = ("sql", "execute", "executemany", "from_query")
_CONNECTION_METHODS = ("query", "table")
_PARAM_NAMES = ("params", "get_param", "options")


def runs_unknown_query(call: ast.Call, statement: ast.AST, module: Module) -> bool:
    """Return whether `call`, a part of `statement`, runs SQL from outside the project."""
    dotted = module.resolve_name(call.func) or ""
    name = dotted.rpartition(".")[2] or getattr(call.func, "attr", "")
    receiver = getattr(call.func, "value", None)
    is_duckdb = dotted.startswith("duckdb.") or getattr(receiver, "attr", "") == "duckdb"
    if name not in _QUERY_METHODS and not (is_duckdb and name in _CONNECTION_METHODS):
        return False
    queries = call.args[:1] or [
        keyword.value for keyword in call.keywords if keyword.arg == "query"
    ]
    return any(not _QueryOrigin(statement, module).is_known(query) for query in queries)


class _QueryOrigin:
    def __init__(self, statement: ast.AST, module: Module) -> None:
        self._module = module
        self._assigned: dict[str, list[ast.expr]] = {}
        for node in ast.walk(statement):
            match node:
                case ast.Assign(targets, value):
                    self._add_assignment(targets, value)
                case (
                    ast.AnnAssign(target=target, value=ast.expr() as value)
                    | ast.NamedExpr(target, value)
                    | ast.For(target=target, iter=value)
                    | ast.comprehension(target=target, iter=value)
                ):
                    self._add_assignment([target], value)

    def is_known(self, node: ast.expr) -> bool:
        """Return whether `node` is derived from a literal, a module-level name or a param."""
        match node:
            case ast.Constant() | ast.List() | ast.Tuple() | ast.Dict():
                return True
            case ast.JoinedStr(parts):
                return any(map(self.is_known, parts))
            case ast.BinOp(left, _, right):
                return self.is_known(left) or self.is_known(right)
            case ast.IfExp(_, body, orelse):
                return self.is_known(body) and self.is_known(orelse)
            case ast.Name(name) if name in self._assigned:
                values = self._assigned[name]
                self._assigned[name] = []  # ends the recursion of `query = query.strip()`
                is_known = all(map(self.is_known, values))
                self._assigned[name] = values
                return is_known
            case ast.Name(name):
                is_global = name in self._module.global_names or self._module.resolve_name(node)
                return bool(is_global) or name in _PARAM_NAMES
            case ast.Attribute(value, name):
                return name in _PARAM_NAMES or self.is_known(value)
            case ast.Call(ast.Name(), [first, *_]):  # such as str() or dedent()
                return self.is_known(first)
            case ast.Subscript(value) | ast.Call(value) | ast.FormattedValue(value):
                return self.is_known(value)
        return False

    def _add_assignment(self, targets: list[ast.expr], value: ast.expr) -> None:
        for node in (node for target in targets for node in ast.walk(target)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._assigned.setdefault(node.id, []).append(value)
