"""Derives output ids, asset keys and table names from node names."""

import re
import unicodedata
from functools import cache

from seeknal_dagster.common.hashing import compute_digest

ASSET_PREFIX = "asset:"
"""Starts the id of a hand-written Dagster asset, as in `asset:sales/targets`."""


@cache
def sanitize_name(text: str, extra_characters: str = "", max_length: int = 200) -> str:
    """Convert `text` to a name that Dagster accepts in keys, groups, owners, tags and steps.

    ASCII letters, digits, underscores and `extra_characters` are kept.
    """
    unaccented = "".join(
        char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char)
    )
    name = re.sub(f"[^A-Za-z0-9_{re.escape(extra_characters)}]", "_", unaccented)
    # Non-ASCII or truncated names would otherwise collide.
    if not name or not unaccented.isascii() or len(name) > max_length:
        return f"{name[: max_length - 7]}_{compute_digest(text)[:6]}"
    return name


def format_output_id(node_id: str, port: str | None) -> str:
    """Return `node_id:port`, or `node_id` for the unnamed port."""
    return node_id if port is None else f"{node_id}:{port}"


def build_asset_key(kind: str, name: str, port: str | None) -> tuple[str, ...]:
    """Return the parts of an output's asset key. Each `::` in `name` starts a new part."""
    parts = [kind, *name.split("::"), *([] if port is None else [port])]
    return tuple(sanitize_name(part) for part in parts)


def convert_id_to_key(node_id: str, port: str | None = None) -> tuple[str, ...]:
    """Return `build_asset_key` for a node of which only the id is known."""
    kind, _, name = node_id.partition(".")
    return build_asset_key(kind, name, port)


def format_table_name(key: tuple[str, ...]) -> str:
    """Return the SQL table name for the asset key `key`."""
    return "_".join(filter(None, [key[0], "__".join(key[1:])]))
