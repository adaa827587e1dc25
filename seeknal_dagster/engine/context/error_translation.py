"""Translate a node's errors into one message with file, line and cause."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError, ProjectError, SeeknalDagsterError
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.session import is_duckdb_error

# The messages of the operating system and of SQLite.
_NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")
_NO_SPACE_FOR_LOG = "disk I/O error"  # SQLite's error when it cannot create its WAL index
_OUT_OF_MEMORY_HINT = "Raise `memory_limit` or lower `threads` in seeknal_project.yml."


@contextmanager
def translate_errors(node: Node) -> Iterator[None]:
    """Re-raise expected errors as NodeError, with the node's position and with secrets masked.

    Any other exception is an internal error, and keeps its traceback.
    """
    try:
        yield
    except ProjectError as error:
        raise NodeError(secrets.mask_secrets(str(error))) from None
    except NodeError as error:
        error.args = (
            secrets.mask_secrets(f"{error.position or node.position}: {node.id}: {error}"),
        )
        error.__context__ = error.__cause__ = None
        raise
    except Exception as error:
        if (cause := _describe_cause(error)) is None:
            raise
        raise NodeError(secrets.mask_secrets(f"{node.position}: {node.id}: {cause}")) from None


def describe_error(error: Exception) -> str | None:
    """Return the cause of `error` without the node's position, or None for an internal error."""
    cause = str(error) if isinstance(error, ProjectError | NodeError) else _describe_cause(error)
    return cause and secrets.mask_secrets(cause)


def describe_full_disk(error: BaseException | str) -> str | None:
    """Return a message if `error` was caused by a full disk, and otherwise None."""
    if match := _NO_SPACE.search(str(error)):
        return (
            f"The disk is full ({getattr(error, 'filename', None) or match[0]}). "
            "Free some space and run again. Every stored table is intact."
        )
    if _NO_SPACE_FOR_LOG in str(error):
        return "The disk is full, or failing: Dagster cannot write its history. Check free space."
    return None


def _describe_cause(error: Exception) -> str | None:
    if isinstance(error, MemoryError) or is_duckdb_error(error, "OutOfMemoryException"):
        first_line = str(error).partition("\n")[0]
        return f"{first_line or 'Out of memory.'}\n{_OUT_OF_MEMORY_HINT}"
    if is_duckdb_error(error) or isinstance(error, SeeknalDagsterError | OSError):
        return describe_full_disk(error) or str(error)
    # Dagster would store the traceback unmasked.
    details = "".join(traceback.format_exception(error))
    return details if secrets.mask_secrets(details) != details else describe_full_disk(error)
