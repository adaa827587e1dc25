"""A regular expression for the well-formed JSON records that a schema holds exactly."""

import re
from collections import defaultdict
from collections.abc import Mapping

from duckdb.sqltypes import DuckDBPyType

_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6}0*)?)?"
_TIMESTAMP = f"{_DATE}([ T]{_TIME}(Z|[-+][0-9]{{2}}(:?[0-9]{{2}})?)?)?"
TEMPORAL_TYPES = ("date", "time", "timestamp", "timestamp with time zone")
EXACT_TIME = f'"({_TIMESTAMP}|{_TIME})"'

_STRING = r'"([^"\\]|\\.)*"'
_FRACTIONS = "|".join(rf"[0-9]{{{n}}}(\.[0-9]{{1,{17 - n}}})?" for n in range(1, 15))
_VALUES = {
    '"NULL"': "null",
    # The types of lists and objects that are always empty.
    "JSON": "null",
    "MAP(VARCHAR, JSON)": r"\{\s*\}",
    "BOOLEAN": "true|false",
    "BIGINT": "-?[0-9]{1,18}",
    "DOUBLE": rf"-?({_FRACTIONS}|0\.0*[0-9]{{1,17}})([eE][-+]?[0-9]{{1,2}})?",
    "VARCHAR": _STRING,
    "UUID": '"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"',
}
_MAX_PATTERN_LENGTH = 8000


def build_record_pattern(types: Mapping[str, DuckDBPyType]) -> str | None:
    """Return the pattern for the column types `types`.

    Return None if a type has no pattern, or if the pattern would be too slow to match.
    """
    try:
        # The dates of a top-level column are checked during the read.
        pattern = _build_object_pattern(
            {
                k: _STRING if v.id in TEMPORAL_TYPES else _build_value_pattern(v)
                for k, v in types.items()
            }
        )
    except KeyError:
        return None
    return pattern if len(pattern) <= _MAX_PATTERN_LENGTH else None


def _build_value_pattern(data_type: DuckDBPyType) -> str:
    if data_type.id not in ("struct", "list"):
        return _VALUES[str(data_type)]
    inner = {
        name: _build_value_pattern(child)
        for name, child in data_type.children
        if isinstance(child, DuckDBPyType)
    }
    if data_type.id == "struct":
        return _build_object_pattern(inner)
    (item,) = inner.values()
    if len(item) > _MAX_PATTERN_LENGTH:
        return item
    # The commas matter here, or two short numbers could match one long one.
    return rf"\[\s*(({item}|null)\s*,\s*)*({item}|null)?\s*\]"


def _build_object_pattern(fields: Mapping[str, str]) -> str:
    # One alternative per type, rather than per key, keeps the automaton within RE2's cache.
    keys = defaultdict(list)
    for name, value in fields.items():
        keys[value].append(re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", name))
    pairs = (rf'"({"|".join(names)})"\s*:\s*({value}|null)' for value, names in keys.items())
    return rf"\{{\s*(({'|'.join(pairs)})\s*,?\s*)*\}}"
