"""Choose one type for a column that has different types in different batches or partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.sql.unions import find_lossless_types

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection
    from duckdb.sqltypes import DuckDBPyType

TEXT = "VARCHAR"
NULL_TYPE = '"NULL"'
_TEXT_TYPES = (TEXT, "ENUM", "JSON")


class TypeConflictError(NodeError):
    """No single type holds all values of a column unchanged."""


@dataclass(frozen=True)
class TypedValues:
    """The values that a column, or a field nested in it, has under one type."""

    data_type: "DuckDBPyType"
    query: str
    """Selects the values as the column `value`."""
    is_reformatted: bool

    def select_child(self, data_type: "DuckDBPyType", expression: str) -> "TypedValues":
        """Return the nested values of `data_type` that the SQL `expression` extracts from
        `value`.
        """
        query = f"SELECT {expression} AS value FROM ({self.query})"
        is_reformatted = self.is_reformatted and not has_unique_text_form(str(data_type))
        return TypedValues(data_type, query, is_reformatted)


def has_unique_text_form(type_name: str) -> bool:
    """Return whether a cast to text restores what a source file held for this type."""
    data_type = parse_type(type_name)
    is_integer = data_type.is_integer or data_type.is_bignum
    return is_integer or data_type.is_null or data_type.name in _TEXT_TYPES


@dataclass(frozen=True)
class TypeResolver:
    """Finds the common type of one column, by querying its values."""

    session: "DuckDBPyConnection"
    column_name: str
    is_checked: bool = True
    """Whether to raise TypeConflictError for a value that the chosen type would change."""

    def resolve_type(self, variants: Sequence[TypedValues]) -> str:
        """Return the type that holds the values of all `variants`."""
        if len(type_names := _list_types(variants)) == 1:
            return type_names[0]
        # A variant with only NULLs does not constrain the type.
        populated = [variant for variant in variants if self._find_value(variant) is not None]
        if not populated:
            return min(type_names, key=lambda name: (name == NULL_TYPE, name == TEXT))
        if len(type_names := _list_types(populated)) == 1:
            return type_names[0]
        type_ids = {variant.data_type.id for variant in populated}
        if type_ids <= {"list", "array"}:
            return f"{self._resolve_child(populated, 0, 'unnest(value)')}[]"
        if type_ids == {"map"}:
            key_type = self._resolve_child(populated, 0, "unnest(map_keys(value))")
            value_type = self._resolve_child(populated, 1, "unnest(map_values(value))")
            return f"MAP({key_type}, {value_type})"
        if type_ids == {"struct"}:
            return self._resolve_struct(populated)
        if self.is_checked and type_ids & {"list", "array", "map", "struct", "union", "blob"}:
            raise TypeConflictError(
                f"Column '{self.column_name}' is {type_names[0]} in some rows and {type_names[1]} "
                "in others. Cast it to the same type in every batch or partition."
            )
        if set(type_names) == {"BOOLEAN", TEXT} and self._has_only_flags(populated):
            return "BOOLEAN"
        families = set(map(_get_type_family, type_names))
        return self._widen_type(populated) if len(families) == 1 else self._resolve_text(populated)

    def resolve_column_type(self, variants: Sequence[TypedValues]) -> str:
        """Call `resolve_type`, ignoring empty maps beside structs: JSON's `{}` is read as a map."""
        if any(variant.data_type.id == "struct" for variant in variants):
            variants = [
                variant
                for variant in variants
                if variant.data_type.id != "map"
                or self._find_value(variant, "cardinality(value) > 0")
            ]
        return self.resolve_type(variants)

    def _has_only_flags(self, variants: Sequence[TypedValues]) -> bool:
        """The file readers infer text for a column of only F, only T or only NO."""
        texts = (variant for variant in variants if str(variant.data_type) == TEXT)
        condition = "lower(value) NOT IN ('f', 't', 'no')"
        return all(self._find_value(variant, condition) is None for variant in texts)

    def _resolve_child(self, variants: Sequence[TypedValues], index: int, expression: str) -> str:
        return self.resolve_type(
            [each.select_child(_get_children(each)[index][1], expression) for each in variants]
        )

    def _resolve_struct(self, variants: Sequence[TypedValues]) -> str:
        names: dict[str, str] = {}
        fields: dict[str, list[TypedValues]] = {}
        for variant in variants:
            for name, data_type in _get_children(variant):
                child = variant.select_child(
                    data_type, f"struct_extract(value, {format_literal(name)})"
                )
                fields.setdefault(names.setdefault(name.lower(), name), []).append(child)
        types = (
            f"{quote_identifier(name)} {self.resolve_type(each)}" for name, each in fields.items()
        )
        return f"STRUCT({', '.join(types)})"

    def _widen_type(self, variants: Sequence[TypedValues]) -> str:
        type_names = _list_types(variants)
        union = " UNION ALL ".join(f"SELECT NULL::{name}" for name in type_names)
        # DuckDB's own choice would round some decimals and integers.
        target = find_lossless_types(("value", name) for name in type_names).get("value")
        if "TIMESTAMP WITH TIME ZONE" in type_names:
            target = "TIMESTAMP WITH TIME ZONE"
        target = target or str(self.session.sql(union).types[0])
        for variant in variants if self.is_checked else ():
            round_trip = f"TRY_CAST(TRY_CAST(value AS {target}) AS {variant.data_type})"
            if str(variant.data_type) != target and (
                value := self._find_value(variant, f"{round_trip} IS DISTINCT FROM value")
            ):
                raise TypeConflictError(
                    f"Column '{self.column_name}' is {variant.data_type} in some rows and has "
                    f"another type in others. Together they would be {target}, which cannot hold "
                    f"{value}. Give it one type in every batch or partition, with a cast or with "
                    "`params.types` on the file source."
                )
        return target

    def _resolve_text(self, variants: Sequence[TypedValues]) -> str:
        for variant in variants if self.is_checked else ():
            is_text = parse_type(str(variant.data_type)).name in _TEXT_TYPES
            if variant.is_reformatted and not is_text:
                other = next(each for each in variants if each.data_type != variant.data_type)
                name, example = self.column_name, self._find_value(variant)
                raise TypeConflictError(
                    f"Column '{name}' is {variant.data_type} in some rows, such as {example}, and "
                    f"{other.data_type} in others, such as {self._find_value(other)!r}. Only text "
                    f"holds both, and the source text of {example} was not stored. If a "
                    "value means NULL, list it in `params.null_values` on the file source. "
                    f"Otherwise set `types: {{{name}: text}}` under the source's `params`, and "
                    "reload the stored rows: partitions with `run --backfill`, appended or merged "
                    "rows after `clean --nodes`. To keep those, give the new column another name."
                )
        return TEXT

    def _find_value(self, variant: TypedValues, condition: str = "true") -> str | None:
        """Return the start of a non-NULL value that meets `condition`, as text."""
        rows = self.session.execute(
            f"SELECT left(value::VARCHAR, 80) FROM ({variant.query}) "
            f"WHERE value IS NOT NULL AND ({condition}) LIMIT 1"
        ).fetchall()
        return rows[0][0] if rows else None


def _get_type_family(type_name: str) -> str:
    """Types of one family widen to one of its members. Other types are unified as text."""
    data_type = parse_type(type_name)
    if data_type.is_number or data_type.is_bignum:
        return "number"
    if data_type.is_date_or_timestamp:
        return "timestamp"
    return "time" if data_type.name in ("TIME", "TIME_NS") else type_name


def _list_types(variants: Sequence[TypedValues]) -> list[str]:
    return list(dict.fromkeys(str(variant.data_type) for variant in variants))


def _get_children(variant: TypedValues) -> list[tuple[str, "DuckDBPyType"]]:
    return variant.data_type.children  # type: ignore[return-value]
