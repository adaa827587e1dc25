"""Messages for library and system errors that are caused by the input or the machine."""

import sqlite3

from seeknal_dagster.engine.context.error_translation import describe_full_disk
from seeknal_dagster.storage.session import is_duckdb_error


def describe_external_error(error: Exception) -> str | None:
    """Return a message that replaces the traceback of `error`, or None if there is none."""
    if message := describe_full_disk(error):
        return message
    if isinstance(error, UnicodeError):
        return f"An argument, a file name or a file is not valid UTF-8: {error}."
    if isinstance(cause := getattr(error, "orig", error), sqlite3.DatabaseError):
        return (
            f"Dagster cannot use its history ({cause}). To start a new history, rename the "
            "`history` directory of the Dagster instance. It contains no tables."
        )
    if is_duckdb_error(error):
        return f"{error}\nIf a stored table is damaged, recompute it with `run --nodes`."
    return None
