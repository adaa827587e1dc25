"""Resolves column names within a query."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from seeknal_dagster.analysis.lineage.relations import (
    UNTRACED,
    ColumnTrace,
    Relation,
    find_in_wildcards,
)
from seeknal_dagster.analysis.lineage.sql.parsing import Tree

# These are parsed as columns, and are function calls only if no column has the name.
_NILADIC_FUNCTIONS = frozenset(
    ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "user")
) | {f"current_{name}" for name in ("catalog", "role", "schema", "user")}


@dataclass
class FromClause:
    """The tables and columns that a FROM clause provides."""

    tables: list[tuple[str, Relation]] = field(default_factory=list)
    """Each with its lowercase alias."""
    star: Relation = field(default_factory=Relation)
    column_aliases: list[str] = field(default_factory=list)
    """The table alias of each column of `star`."""

    @classmethod
    def from_table(cls, alias: str, relation: Relation) -> "FromClause":
        """Return the clause `FROM relation AS alias`."""
        alias = alias.lower()
        return cls([(alias, relation)], relation, [alias] * len(relation.columns))

    def find_table(self, alias: str) -> Relation | None:
        """Return the table `alias`, or None if it is absent or ambiguous."""
        matches = [relation for name, relation in self.tables if name == alias.lower()]
        return matches[0] if len(matches) == 1 else None


@dataclass
class Scope:
    """The names that are visible to the expressions of one SELECT."""

    from_clause: FromClause
    trace_query: Callable[[Tree, "Scope"], Relation]
    definitions: Mapping[str, ColumnTrace]
    """The origins that the script's macros and variables contribute, by name."""
    outer: "Scope | None" = None
    aliases: dict[str, ColumnTrace] = field(default_factory=dict)
    """The aliases of the preceding select list items."""
    _table_column_names: set[str] = field(default_factory=set)
    """Names that were used before an alias defined them, and so must be table columns."""

    def resolve_column(self, path: Sequence[str]) -> ColumnTrace:
        """Return the trace of the dotted name `path`, or `UNTRACED` if it cannot be resolved."""
        if (
            len(path) > 1
            and path[0].lower() == "alias"
            and not self.from_clause.find_table("alias")
        ):
            return _get_nested_field(self.aliases.get(path[1].lower(), UNTRACED), path[2:])
        return self._resolve_qualified(path) or self._resolve_unqualified(path) or UNTRACED

    def _resolve_qualified(self, path: Sequence[str]) -> ColumnTrace | None:
        for start in range(min(len(path) - 1, 3)):
            if start and self.from_clause.star.columns_by_name.get(path[0].lower()):
                break  # a struct field path, not a schema-qualified table
            alias = ".".join(path[max(start - 1, 0) : start + 1])
            table = self.from_clause.find_table(alias) or self.from_clause.find_table(path[start])
            if table and (trace := table.find_column(path[start + 1])):
                return _get_nested_field(trace, path[start + 2 :])
        if self.outer and path[0].lower() not in self.from_clause.star.columns_by_name:
            return self.outer._resolve_qualified(path)
        return None

    def _resolve_unqualified(self, path: Sequence[str]) -> ColumnTrace | None:
        trace, table = self._resolve_name(path[0]), self._find_table(path[0])
        if len(path) > 1 and table and trace == table.trace_row() and not self._has_column(path[0]):
            return None  # an unknown column of the table, not a field of its row
        return trace and _get_nested_field(trace, path[1:])

    def _find_table(self, alias: str) -> Relation | None:
        return self.from_clause.find_table(alias) or (
            self.outer._find_table(alias) if self.outer else None
        )

    def _has_column(self, name: str) -> bool:
        is_local = (
            name.lower() in self.from_clause.star.columns_by_name or name.lower() in self.aliases
        )
        return is_local or bool(self.outer and self.outer._has_column(name))

    def _resolve_name(self, name: str) -> ColumnTrace | None:
        key, star = name.lower(), self.from_clause.star
        if key in star.columns_by_name:
            return star.columns_by_name[key]
        table = self.from_clause.find_table(key)
        fallback = (
            self.aliases.get(key)
            or (table.trace_row() if table else None)
            or (self.outer._resolve_name(name) if self.outer else None)
        )
        if key in _NILADIC_FUNCTIONS and not fallback and (key != "user" or not star.wildcards):
            return ColumnTrace()
        from_wildcard = find_in_wildcards(star.wildcards, name)
        if from_wildcard and (not fallback or key in self._table_column_names):
            self._table_column_names.add(key)
            return from_wildcard
        # A table column takes precedence over an alias, and its existence is unknown.
        return UNTRACED if from_wildcard and from_wildcard != fallback else fallback


def _get_nested_field(trace: ColumnTrace, names: Sequence[str]) -> ColumnTrace:
    for name in names:
        trace = trace.get_field(name)
    return trace
