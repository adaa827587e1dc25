"""Symbolic tables, whose columns hold origins instead of data, and their operators."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple


class Origin(NamedTuple):
    """An input column that a value is computed from."""

    output: str
    """An output id. Empty in the three sentinels below, which are not columns."""
    column: str


UNKNOWN = Origin("", "unknown")
OPAQUE = Origin("", "opaque")
EXTERNAL = Origin("", "outside the project")


@dataclass(frozen=True)
class ColumnTrace:
    """The origins of one column or expression."""

    origins: frozenset[Origin] = frozenset()
    is_copy: bool = False
    fields: Mapping[str, "ColumnTrace"] | None = field(default=None, compare=False)
    """The fields of a struct. Empty for another type, and None if the type is unknown."""

    def get_field(self, name: str) -> "ColumnTrace":
        """Return the trace of the struct field `name`, or all origins if it is unknown."""
        matches = (
            trace for key, trace in (self.fields or {}).items() if key.lower() == name.lower()
        )
        return next(matches, ColumnTrace(self.origins))

    @property
    def source_columns(self) -> list[Origin]:
        return sorted(origin for origin in self.origins if origin.output)

    @property
    def annotations(self) -> list[str]:
        """The origins that are not columns, as display text."""
        if not self.origins:
            return ["no input column"]
        return sorted(origin.column for origin in self.origins if not origin.output)


UNTRACED = ColumnTrace(frozenset({UNKNOWN}))


def combine_origins(traces: Iterable[ColumnTrace]) -> ColumnTrace:
    """Return the trace of a value that is computed from all of `traces`."""
    return ColumnTrace(frozenset().union(*(trace.origins for trace in traces)))


def union_columns(*traces: ColumnTrace) -> ColumnTrace:
    """Return the trace of a column in which each row comes from one of `traces`."""
    is_copy = any(trace.origins for trace in traces) and all(trace.is_copy for trace in traces)
    shapes = {tuple(trace.fields or ()) for trace in traces}
    names = shapes.pop() if len(shapes) == 1 else ()
    fields = {name: union_columns(*(trace.get_field(name) for trace in traces)) for name in names}
    return ColumnTrace(combine_origins(traces).origins, is_copy, fields or None)


@dataclass(frozen=True)
class Wildcard:
    """Any number of columns whose names are unknown until a run."""

    output: str = ""
    """If set, each column is a copy of the column with the same name in this output."""
    origins: frozenset[Origin] = frozenset()
    excluded_names: frozenset[str] = frozenset()
    suffix: str = ""

    def may_contain(self, name: str) -> bool:
        """Return whether `name` can be one of these columns."""
        return name.lower() not in self.excluded_names and name.lower().endswith(self.suffix)

    def trace_column(self, name: str) -> ColumnTrace:
        """Return the trace of the column `name`, assuming that it is one of these."""
        if self.output:
            return ColumnTrace(self.origins | {Origin(self.output, name)}, is_copy=not self.origins)
        return ColumnTrace(self.origins)


NamedColumn = tuple[str, ColumnTrace]


@dataclass(frozen=True)
class Relation:
    """The columns of a table or query. Names are compared case-insensitively."""

    columns: tuple[NamedColumn, ...] = ()
    wildcards: tuple[Wildcard, ...] = ()
    """If there is any, the positions of `columns` are unknown too."""

    @cached_property
    def columns_by_name(self) -> dict[str, ColumnTrace]:
        return {name.lower(): trace for name, trace in reversed(self.columns)}

    @cached_property
    def original_names(self) -> dict[str, str]:
        return {name.lower(): name for name, _ in reversed(self.columns)}

    def find_column(self, name: str) -> ColumnTrace | None:
        """Return the trace of the column `name`, or None if the relation cannot have it."""
        return self.columns_by_name.get(name.lower()) or find_in_wildcards(self.wildcards, name)

    def exclude_columns(self, names: Iterable[str]) -> "Relation":
        """Return the relation without the columns `names`, in its wildcards too."""
        excluded = frozenset(name.lower() for name in names)
        return Relation(
            tuple(column for column in self.columns if column[0].lower() not in excluded),
            tuple(
                replace(wildcard, excluded_names=wildcard.excluded_names | excluded)
                for wildcard in self.wildcards
            ),
        )

    def deduplicate_names(self) -> "Relation":
        """Add the numeric suffixes that DuckDB gives to repeated column names."""
        if len(self.columns_by_name) == len(self.columns):
            return self
        counts: dict[str, int] = {}
        columns = []
        for name, trace in self.columns:
            unique = name
            while unique.lower() in counts:
                counts[name.lower()] += 1
                unique = f"{name}_{counts[name.lower()]}"
            counts[unique.lower()] = 0
            columns.append((unique, trace))
        return Relation(tuple(columns), self.wildcards)

    def rename_columns(self, names: list[str]) -> "Relation":
        """Assign `names` to the leading columns, as a column alias list does."""
        if not names:
            return self
        if not self.wildcards:
            first = zip(names, (trace for _, trace in self.columns), strict=False)
            return Relation((*first, *self.columns[len(names) :]))
        wildcard, *others = self.wildcards
        if self.columns or others or wildcard.output:
            wildcard = UNTRACED_WILDCARD
        return Relation(tuple((name, wildcard.trace_column(name)) for name in names), (wildcard,))

    def trace_row(self) -> ColumnTrace:
        """Return the trace of an entire row as one struct value."""
        unnamed = (
            UNTRACED if wildcard.output else ColumnTrace(wildcard.origins)
            for wildcard in self.wildcards
        )
        origins = combine_origins([*(trace for _, trace in self.columns), *unnamed]).origins
        return ColumnTrace(origins, fields=None if self.wildcards else dict(self.columns))


UNTRACED_WILDCARD = Wildcard(origins=UNTRACED.origins)
UNTRACED_RELATION = Relation(wildcards=(UNTRACED_WILDCARD,))
EXTERNAL_RELATION = Relation(wildcards=(Wildcard(origins=frozenset({EXTERNAL})),))


def find_in_wildcards(wildcards: Iterable[Wildcard], name: str) -> ColumnTrace | None:
    """Trace the column `name` through `wildcards`. An ambiguous match is `UNTRACED`."""
    candidates = {
        wildcard.trace_column(name) for wildcard in wildcards if wildcard.may_contain(name)
    }
    return UNTRACED if len(candidates) > 1 else next(iter(candidates), None)


def concatenate_columns(relations: Iterable[Relation]) -> Relation:
    """Return the columns of all `relations`, in order."""
    parts = list(relations)
    return Relation(
        tuple(column for part in parts for column in part.columns),
        tuple(dict.fromkeys(wildcard for part in parts for wildcard in part.wildcards)),
    )


def union_by_position(left: Relation, right: Relation) -> Relation:
    """Trace `left UNION right`, which matches columns by position."""
    if left.wildcards or right.wildcards or len(left.columns) != len(right.columns):
        return Relation(
            tuple((name, combine_origins([trace, UNTRACED])) for name, trace in left.columns),
            tuple(
                replace(wildcard, origins=wildcard.origins | {UNKNOWN})
                for wildcard in left.wildcards
            ),
        )
    pairs = zip(left.columns, right.columns, strict=True)
    return Relation(
        tuple(
            (name, union_columns(left_trace, right_trace))
            for (name, left_trace), (_, right_trace) in pairs
        )
    )


def union_by_name(left: Relation, right: Relation) -> Relation:
    """Trace `left UNION BY NAME right`."""

    def trace_column(name: str) -> ColumnTrace:
        matches = [
            side.columns_by_name.get(name.lower(), UNTRACED)
            for side in (left, right)
            if side.find_column(name) is not None
        ]
        return union_columns(*matches)

    added = [name for name, _ in right.columns if name.lower() not in left.columns_by_name]
    names = [*(name for name, _ in left.columns), *added]
    return Relation(
        tuple((name, trace_column(name)) for name in names),
        concatenate_columns([left, right]).wildcards,
    )
