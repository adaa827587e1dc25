"""Traces a SQL script: earlier statements fill tables, and the last query is the output."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from seeknal_dagster.analysis.lineage import relations
from seeknal_dagster.analysis.lineage.relations import (
    UNTRACED,
    ColumnTrace,
    Relation,
    combine_origins,
)
from seeknal_dagster.analysis.lineage.sql.parsing import Tree, UntraceableError, parse_query
from seeknal_dagster.analysis.lineage.sql.queries import QueryTracer
from seeknal_dagster.sql.tokens import Token, get_key_at, split_at_commas, tokenize_sql

_QUERY_KEYWORDS = (
    *("select", "from", "values", "table", "(", "describe", "summarize", "show"),
    *("pivot", "unpivot", "pivot_wider", "pivot_longer"),
)
_WRITE_KEYWORDS = ("insert", "update", "delete", "merge")
_SCHEMA_NEUTRAL_KEYWORDS = (
    "delete",
    "truncate",
    "set",
    "reset",
    "pragma",
    "begin",
    "commit",
    "analyze",
)
_CONSTRAINT_KEYWORDS = ("primary", "unique", "check", "foreign", "constraint")
_DEFAULT_QUALIFIERS = ("main", "temp", "memory")

Tokens = Sequence[Token]


def trace_sql(sql: str, tables: Mapping[str, Relation]) -> Relation:
    """Return the columns of the last query in `sql`.

    Args:
        sql: One or more statements.
        tables: The inputs, keyed by each lowercase name that `sql` may use for them.

    Raises:
        UntraceableError: If there is no query, or the last one is invalid.
    """
    script = _ScriptTracer(sql, tables)
    statements = list(_split_statements(tokenize_sql(sql)))
    queries = [index for index, tokens in enumerate(statements) if _is_query(tokens)]
    if not queries:
        raise UntraceableError("No statement is a query.")
    for tokens in statements[: queries[-1]]:
        script.apply_statement(tokens)
    return script.trace_query(statements[queries[-1]]).deduplicate_names()


class _ScriptTracer:
    def __init__(self, sql: str, tables: Mapping[str, Relation]) -> None:
        self._sql = sql
        self._inputs = {
            name if "." in name else f"temp.{name}": table for name, table in tables.items()
        }
        self._tables: dict[str, Relation | Tree] = {}
        """A view is stored as its syntax tree, because it is evaluated each time it is read."""
        self._view_columns: dict[str, list[str]] = {}
        self._definitions: dict[str, ColumnTrace] = {}
        self._tracer = QueryTracer(self._find_table, self._definitions)

    def trace_query(self, tokens: Tokens) -> Relation:
        return self._tracer.trace_query(parse_query(self._get_text(tokens)))

    def apply_statement(self, tokens: Tokens) -> None:
        with suppress(UntraceableError):
            if self._dispatch_statement(tokens):
                return
        # An untraced statement may have modified any table that it names.
        words = {token.text.lower() for token in tokens if token.is_name}
        for name in self._tables:
            if name.rpartition(".")[2] in words or words & {"rollback", "abort", "use", "execute"}:
                self._tables[name] = relations.UNTRACED_RELATION

    def _dispatch_statement(self, tokens: Tokens) -> bool:
        """Apply the statement to the tables, and return whether its effect could be traced."""
        match [token.key for token in tokens[:2]]:
            case ["create", _]:
                return self._apply_create(tokens)
            case ["insert", _]:
                return self._apply_insert(tokens)
            case ["update", _]:
                return self._apply_update(tokens)
            case ["alter", "table"]:
                return self._apply_alter(tokens)
            case ["drop", "table" | "view"]:
                name, _ = self._read_table_name(tokens, _skip_keywords(tokens, 2, "if", "exists"))
                self._tables.pop(name, None)
                return True
            case ["set", "variable"]:
                name = f"${tokens[2].text.lower()}"
                self._definitions[name] = self._trace_select(self._get_text(tokens[4:])).trace_row()
                return True
        return tokens[0].key in _SCHEMA_NEUTRAL_KEYWORDS or _is_query(tokens)

    def _apply_create(self, tokens: Tokens) -> bool:
        index = _skip_keywords(tokens, 1, "or", "replace", "temp", "temporary", "local", "unique")
        object_type = tokens[index].key
        path, end = _read_dotted_name(
            tokens, _skip_keywords(tokens, index + 1, "if", "not", "exists")
        )
        is_temporary = any(token.key in ("temp", "temporary") for token in tokens[:index])
        name = _get_table_key(path, is_temporary or path[0] == "temp")
        if object_type in ("macro", "function"):
            reads_tables = any(
                token.key in ("select", "from", "table") for token in _flatten_tokens(tokens)
            )
            used = (
                self._definitions.get(token.key, ColumnTrace()) for token in _flatten_tokens(tokens)
            )
            self._definitions[path[-1]] = UNTRACED if reads_tables else combine_origins(used)
        if object_type not in ("table", "view") or (
            get_key_at(tokens, index + 1) == "if" and name in self._tables
        ):
            return True
        definitions = split_at_commas(tokens[end].children)
        names = [
            self._get_identifier(item[0])
            for item in definitions
            if item[0].key not in _CONSTRAINT_KEYWORDS
        ]
        end += bool(definitions)
        try:
            if get_key_at(tokens, end) != "as":
                self._tables[name] = Relation(tuple(self._iter_declared_columns(definitions)))
            elif object_type == "view":
                self._tables[name] = parse_query(self._get_text(tokens[end + 1 :]))
                self._view_columns[name] = names
            else:
                self._tables[name] = (
                    self.trace_query(tokens[end + 1 :]).deduplicate_names().rename_columns(names)
                )
        except UntraceableError:
            self._tables[name] = relations.UNTRACED_RELATION
        return True

    def _iter_declared_columns(
        self, definitions: Sequence[Tokens]
    ) -> Iterator[relations.NamedColumn]:
        for item in definitions:
            if item[0].key not in _CONSTRAINT_KEYWORDS:
                is_generated = any(token.key == "as" for token in item)
                yield (
                    self._get_identifier(item[0]),
                    UNTRACED if is_generated else ColumnTrace(is_copy=True),
                )

    def _apply_insert(self, tokens: Tokens) -> bool:
        name, index = self._read_table_name(
            tokens, _skip_keywords(tokens, 1, "or", "replace", "ignore", "into")
        )
        table = self._get_table(name)
        is_by_name = get_key_at(tokens, index + 1) == "name" and get_key_at(tokens, index) == "by"
        index += 2 * (get_key_at(tokens, index) == "by")
        names = []
        if tokens[index].key == "(" and not _is_query(tokens[index].children):
            names = [
                self._get_identifier(item[0]) for item in split_at_commas(tokens[index].children)
            ]
            index += 1
        rows = self.trace_query(tokens[index:]).rename_columns(names)
        union = relations.union_by_name if names or is_by_name else relations.union_by_position
        self._tables[name] = union(table, Relation(rows.columns) if names else rows)
        return True

    def _apply_update(self, tokens: Tokens) -> bool:
        name, _ = self._read_table_name(tokens, 1)
        keys = [token.key for token in tokens]
        start = keys.index("set")
        where = keys.index("where") if "where" in keys else len(keys)
        joins = (
            index
            for index in range(start, where)
            if keys[index] == "from" and keys[index - 1] != "distinct"
        )
        end = next(joins, where)
        tables = ", ".join(
            map(self._get_text, filter(None, [tokens[1:start], tokens[end + 1 : where]]))
        )
        condition = self._get_text(tokens[where + 1 :]) if where < len(keys) else "NULL"
        table, changed = self._get_table(name), {}
        for target, _, *expression in split_at_commas(tokens[start + 1 : end]):
            if not target.is_name:
                return False
            assignment = self._trace_select(
                f"{self._get_text(expression)} AS a, {condition} AS b FROM {tables}"
            )
            old = [table.find_column(target.text) or UNTRACED] if end < len(keys) else []
            changed[target.text.lower()] = combine_origins([assignment.trace_row(), *old])
        columns = [(key, changed.pop(key.lower(), value)) for key, value in table.columns]
        self._tables[name] = Relation((*columns, *changed.items()), table.wildcards)
        return True

    def _apply_alter(self, tokens: Tokens) -> bool:
        name, index = self._read_table_name(tokens, _skip_keywords(tokens, 2, "if", "exists"))
        table, action = self._get_table(name), tokens[index].key
        start = _skip_keywords(tokens, index + 1, "column", "if", "not", "exists")
        first, *others = tokens[start:]
        column = self._get_identifier(first)
        if action == "rename" and first.key == "to":
            qualifier = name.rpartition(".")[0]
            new_name = f"{qualifier}.{others[0].text.lower()}".lstrip(".")
            self._tables[new_name] = self._tables.pop(name)
        elif action == "rename":
            trace = table.find_column(column) or UNTRACED
            new = (self._get_identifier(others[1]), trace)
            columns = [new if old[0].lower() == column.lower() else old for old in table.columns]
            columns += [] if column.lower() in table.columns_by_name else [new]
            self._tables[name] = Relation(tuple(columns), table.exclude_columns([column]).wildcards)
        elif action == "drop":
            self._tables[name] = table.exclude_columns([column])
        elif action == "add" and first.key not in _CONSTRAINT_KEYWORDS:
            added = Relation(tuple(self._iter_declared_columns([[first, *others]])))
            self._tables[name] = relations.concatenate_columns(
                [table, added.exclude_columns(table.columns_by_name)]
            )
        else:
            return action == "alter" and all(token.key != "using" for token in others)
        return True

    def _find_table(self, path: Sequence[str]) -> Relation:
        name = self._resolve_table_name([part.lower() for part in path])
        is_known = name in self._tables or name in self._inputs or path[-1].lower() in self._tables
        # An unknown dotted name is a file, or a table in another database.
        return (
            relations.EXTERNAL_RELATION if "." in name and not is_known else self._get_table(name)
        )

    def _get_table(self, name: str) -> Relation:
        table = self._tables.get(name) or self._inputs.get(name) or relations.UNTRACED_RELATION
        if isinstance(table, dict):
            return (
                self._tracer.trace_query(table)
                .deduplicate_names()
                .rename_columns(self._view_columns[name])
            )
        return table

    def _resolve_table_name(self, path: Sequence[str]) -> str:
        """Return the key for `path`. Temporary tables and inputs shadow persistent tables."""
        temporary = _get_table_key(path, is_temporary=True)
        is_shadowed = path[0] != "memory" and (
            temporary in self._tables or temporary in self._inputs
        )
        return _get_table_key(path, is_shadowed)

    def _read_table_name(self, tokens: Tokens, index: int) -> tuple[str, int]:
        path, end = _read_dotted_name(tokens, index)
        return self._resolve_table_name(path), end

    def _trace_select(self, select_list: str) -> Relation:
        return self._tracer.trace_query(parse_query(f"SELECT {select_list}"))

    def _get_text(self, tokens: Tokens) -> str:
        return self._sql[tokens[0].start : tokens[-1].end]

    def _get_identifier(self, name: Token) -> str:
        return self._get_text([name]) if name.kind == "word" else name.text


def _split_statements(tokens: Tokens) -> Iterator[Tokens]:
    ends = [index for index, token in enumerate(tokens) if token.key == ";"]
    for start, end in zip([-1, *ends], [*ends, len(tokens)], strict=True):
        if start + 1 < end:
            yield tokens[start + 1 : end]


def _is_query(tokens: Tokens) -> bool:
    if tokens[0].key != "with":
        return tokens[0].key in _QUERY_KEYWORDS
    return not any(
        tokens[index].key in _WRITE_KEYWORDS and tokens[index - 1].key == "("
        for index in range(len(tokens))
    )


def _flatten_tokens(tokens: Tokens) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from _flatten_tokens(token.children)


def _skip_keywords(tokens: Tokens, index: int, *words: str) -> int:
    while get_key_at(tokens, index) in words:
        index += 1
    return index


def _read_dotted_name(tokens: Tokens, index: int) -> tuple[list[str], int]:
    """Return the parts of the dotted name at `index`, and the index of the next token."""
    path = [tokens[index].text.lower()]
    while get_key_at(tokens, index + 1) == ".":
        index += 2
        path.append(tokens[index].text.lower())
    return path, index + 1


def _get_table_key(path: Sequence[str], is_temporary: bool) -> str:
    qualifiers = [part for part in path[:-1] if part not in _DEFAULT_QUALIFIERS]
    return ".".join(["temp"] * is_temporary + [*qualifiers, path[-1]])
