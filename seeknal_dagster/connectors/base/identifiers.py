"""Parsing of qualified table names, and case-insensitive resolution of names."""

import re
from collections.abc import Iterable, Sequence

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.sql.text import quote_identifier

_NAME_PART = re.compile(r'\s*(?:"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^."`]+))\s*(\.|$)')


def split_qualified_name(name: str) -> list[str]:
    """Return the unquoted parts of `name`: `sales."a.b"` has the parts `sales` and `a.b`.

    Raises:
        NodeError: A part is empty, or its quotes are unbalanced.
    """
    parts, position = [], 0
    while match := _NAME_PART.match(name, position):
        quoted = (match[1] or "").replace('""', '"') or (match[2] or "").replace("``", "`")
        parts.append(quoted or match[3].strip())
        position = match.end()
        if not match[4] and all(parts) and "\0" not in name:
            return parts
    raise NodeError(
        f'{name!r} is not a valid table name. Write it as schema.table, with "..." around any part '
        "that contains a dot or a quote."
    )


def join_qualified_name(parts: Sequence[str]) -> str:
    """Join `parts` with dots, quoting them where necessary. Inverts `split_qualified_name`."""
    return ".".join(
        part if re.fullmatch(r"\w+", part) else quote_identifier(part) for part in parts
    )


def split_table_name(name: str, default_schema: str) -> tuple[str, str]:
    """Return the schema and table of `name`. Raise NodeError if it has more than two parts."""
    *schema, table = split_qualified_name(name)
    if len(schema) > 1:
        raise NodeError(f"'{name}' has too many parts. Write it as schema.table.")
    return schema[0] if schema else default_schema, table


def resolve_name(names: Iterable[str], name: str) -> str | None:
    """Return `name` if it is in `names`, else its only case-insensitive match, else None."""
    matches = [other for other in names if other.lower() == name.lower()]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def require_column(names: Sequence[str], name: str, role: str) -> str:
    """Return the match for `name` in `names`, or raise a NodeError that calls it a `role`."""
    if match := resolve_name(names, name):
        return match
    raise NodeError(f"The {role} '{name}' is not a column. {suggest_name(name, names)}")
