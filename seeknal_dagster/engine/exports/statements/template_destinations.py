"""Resolve the destination of an export template, without executing it."""

from functools import partial

from seeknal_dagster.common import secrets
from seeknal_dagster.compiler.template_access import Copy, Insert
from seeknal_dagster.compiler.template_sql import Statement
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.exports.files.delivery import (
    check_exported_file,
    resolve_file_destination,
)
from seeknal_dagster.engine.exports.statements.connections import (
    get_declared_name,
    resolve_database_file,
)
from seeknal_dagster.engine.exports.tables.delivery import TableDestination, resolve_export_table
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.engine.templates.locations import FileLocation
from seeknal_dagster.storage.commits import Commit


def get_destination_parts(compiled: CompiledTemplate) -> dict[str, object]:
    """Return the fingerprint parts that describe where the template writes."""
    statement, access = compiled.statements[-1]
    parts: dict[str, object] = {}
    if isinstance(access.write, Copy):
        destination = resolve_copy_destination(compiled, access.write)
        parts[fingerprint_parts.DESTINATION] = destination.address
    elif isinstance(access.write, Insert):
        parameter = access.write.target[0].text
        if database := resolve_database_file(compiled, parameter):
            redirect_path = database.redirect_path
        else:
            redirect_path = resolve_insert_table(compiled, statement, access.write).redirect_path
        if redirect_path:  # the node runs again once it is no longer redirected
            parts[fingerprint_parts.REDIRECTION] = True
        parts[fingerprint_parts.DESTINATION] = [
            (key, secrets.mask_secrets(str(value)))
            for key, value in sorted(compiled.get_connection(parameter).items())
            if not secrets.is_secret_name(key)
        ]
    return parts


def check_destination(compiled: CompiledTemplate, previous: Commit) -> RunReason | None:
    """Return a reason to run if the exported file or the DuckDB file is missing or changed."""
    write = compiled.statements[-1][1].write
    if isinstance(write, Copy):
        location = resolve_copy_destination(compiled, write)
        return check_exported_file(location, previous, requires_signature=False)
    database = write and resolve_database_file(compiled, write.target[0].text)
    if database and not database.attached_path.is_file():
        return RunReason(ReasonCode.DATABASE_FILE_MISSING)
    return None


def resolve_copy_destination(compiled: CompiledTemplate, copy: Copy) -> FileLocation:
    """Return the location that `copy` writes in the current environment."""
    get_location = partial(compiled.get_location, copy.destination.text)
    return resolve_file_destination(compiled.request, get_location)


def resolve_insert_table(
    compiled: CompiledTemplate, statement: Statement, insert: Insert
) -> TableDestination:
    """Return the table that `insert` writes through a connector in the current environment."""
    connection, *parts = insert.target
    get_settings = partial(compiled.get_connection, connection.text)
    return resolve_export_table(compiled.request, get_settings, get_declared_name(statement, parts))
