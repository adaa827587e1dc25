"""DuckDB data types, parsed from the text that `DESCRIBE` gives, without importing DuckDB."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

MAX_DECIMAL_PRECISION = 38

_SIGNED_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_INTEGER_BITS = _SIGNED_BITS | {f"U{name}": bits for name, bits in _SIGNED_BITS.items()}
_ZONED_TIMESTAMPS = frozenset({"TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ"})
_TIMESTAMPS = _ZONED_TIMESTAMPS | {
    "TIMESTAMP",
    "TIMESTAMP_S",
    "TIMESTAMP_MS",
    "TIMESTAMP_NS",
    "TIMESTAMPTZ_NS",
}
_TIMES = frozenset({"TIME", "TIME_NS", "TIME WITH TIME ZONE", "TIMETZ"})
_CONTAINERS = frozenset({"STRUCT", "MAP", "UNION", "TUPLE"})

_QUOTED = r""""(?:[^"]|"")*"|'(?:[^']|'')*\'"""
_DELIMITER = re.compile(rf"{_QUOTED}|[(),]")
_LIST_SUFFIX = re.compile(r"\[(\d*)\]\Z")
_CALL = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_FIELD = re.compile(r'("(?:[^"]|"")*"|[^\s"(]+) (?!WITH TIME ZONE)(.+)', re.DOTALL)
_DECIMAL_SIZE = re.compile(r"(\d+), ?(\d+)")


@dataclass(frozen=True)
class DataType:
    """One DuckDB type. `str` gives its SQL text. Predicates do not look at `children`."""

    name: str
    """Without arguments, such as `DECIMAL` or `STRUCT`. Both `T[]` and `T[3]` are `LIST`."""
    arguments: str = ""
    """The text of a decimal's size, an enum's values or a list's fixed length."""
    children: tuple["DataType", ...] = ()
    """A list's element type, a map's key and value types, or the types of a struct's fields."""
    field_names: tuple[str, ...] = ()
    """For each child, its name as SQL text, quoted where DuckDB quotes it. Empty if unnamed."""

    def __str__(self) -> str:
        if self.is_list:
            return f"{self.children[0]}[{self.arguments}]"
        fields = zip(self.field_names, self.children, strict=True)
        arguments = ", ".join(f"{name} {child}".lstrip() for name, child in fields)
        arguments = arguments or self.arguments
        return f"{self.name}({arguments})" if arguments else self.name

    @property
    def is_integer(self) -> bool:
        """Whether it is a fixed-width integer, signed or not. `BIGNUM` is not one."""
        return self.name in _INTEGER_BITS

    @property
    def integer_bits(self) -> int:
        """The width of a fixed-width integer, or 0 for any other type."""
        return _INTEGER_BITS.get(self.name, 0)

    @property
    def is_huge_integer(self) -> bool:
        """Whether it is `HUGEINT` or `UHUGEINT`, which Parquet cannot represent."""
        return self.integer_bits == 128

    @property
    def is_bignum(self) -> bool:
        """Whether it is the arbitrary-precision integer."""
        return self.name == "BIGNUM"

    @property
    def is_float(self) -> bool:
        """Whether it is `FLOAT` or `DOUBLE`."""
        return self.name in ("FLOAT", "DOUBLE")

    @property
    def is_decimal(self) -> bool:
        """Whether it is `DECIMAL`, of any size."""
        return self.name == "DECIMAL"

    @property
    def decimal_size(self) -> tuple[int, int] | None:
        """The precision and scale of a `DECIMAL(p,s)`, or None for any other type."""
        match = _DECIMAL_SIZE.fullmatch(self.arguments) if self.is_decimal else None
        return (int(match[1]), int(match[2])) if match else None

    @property
    def is_exact_number(self) -> bool:
        """Whether it is a fixed-width integer or a decimal."""
        return self.is_integer or self.is_decimal

    @property
    def is_number(self) -> bool:
        """Whether it is a fixed-width integer, a decimal or a float."""
        return self.is_exact_number or self.is_float

    @property
    def is_text(self) -> bool:
        """Whether it is `VARCHAR`. `JSON` and enums are not text."""
        return self.name == "VARCHAR"

    @property
    def is_enum(self) -> bool:
        """Whether it is an `ENUM(...)`."""
        return self.name == "ENUM"

    @property
    def is_null(self) -> bool:
        """Whether it is the type of an untyped NULL."""
        return self.name == '"NULL"'

    @property
    def is_timestamp(self) -> bool:
        """Whether it is a timestamp of any precision, with or without a time zone."""
        return self.name in _TIMESTAMPS

    @property
    def is_zoned_timestamp(self) -> bool:
        """Whether it is `TIMESTAMP WITH TIME ZONE`."""
        return self.name in _ZONED_TIMESTAMPS

    @property
    def is_date_or_timestamp(self) -> bool:
        """Whether it is `DATE` or any timestamp."""
        return self.name == "DATE" or self.is_timestamp

    @property
    def is_time(self) -> bool:
        """Whether it is a time of day, with or without a time zone."""
        return self.name in _TIMES

    @property
    def is_list(self) -> bool:
        """Whether it is a list, of variable or fixed length."""
        return self.name == "LIST" and bool(self.children)

    @property
    def is_nested(self) -> bool:
        """Whether it is a list, struct, map, union or tuple. `VARIANT` and `JSON` are not."""
        # An empty struct or tuple has no children.
        return self.is_list or self.name in _CONTAINERS

    def iter_types(self) -> Iterator["DataType"]:
        """Yield this type and every type nested in it, parents first."""
        yield self
        for child in self.children:
            yield from child.iter_types()

    def contains_type(self, predicate: Callable[["DataType"], bool]) -> bool:
        """Return whether this type or any type nested in it satisfies `predicate`."""
        return any(map(predicate, self.iter_types()))

    def map_leaves(self, convert: Callable[["DataType"], "DataType | str"]) -> "DataType":
        """Return this type with each non-nested type in it replaced by the result of `convert`."""
        if self.children:
            return replace(self, children=tuple(c.map_leaves(convert) for c in self.children))
        converted = convert(self)
        return parse_type(converted) if isinstance(converted, str) else converted

    def remove_list_lengths(self) -> "DataType":
        """Return this type with each fixed-length `T[n]` in it replaced by `T[]`."""
        children = tuple(child.remove_list_lengths() for child in self.children)
        return replace(self, children=children, arguments="" if self.is_list else self.arguments)


@lru_cache(maxsize=4096)
def parse_type(text: str) -> DataType:
    """Parse DuckDB's canonical spelling of a type.

    Aliases and lower case are not resolved: any other text gives a type whose `name` is `text`.
    """
    if suffix := _LIST_SUFFIX.search(text):
        return DataType("LIST", suffix[1], (parse_type(text[: suffix.start()]),), ("",))
    call = _CALL.fullmatch(text)
    if call is None or not call[2]:
        return DataType(text)
    if call[1] not in _CONTAINERS:
        return DataType(call[1], call[2])
    names, children = [], []
    for item in _split_arguments(call[2]):
        field = _FIELD.fullmatch(item)
        names.append(field[1] if field else "")
        children.append(parse_type(field[2] if field else item))
    return DataType(call[1], "", tuple(children), tuple(names))


def _split_arguments(text: str) -> Iterator[str]:
    """Split `text` at the commas that are outside quotes and parentheses."""
    depth = start = 0
    for delimiter in _DELIMITER.finditer(text):
        depth += (delimiter[0] == "(") - (delimiter[0] == ")")
        if delimiter[0] == "," and depth == 0:
            yield text[start : delimiter.start()].strip()
            start = delimiter.end()
    yield text[start:].strip()
