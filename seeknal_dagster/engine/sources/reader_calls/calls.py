"""A reader call in a template, and the connector contexts that read its files."""

import glob
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.context import ReadContext, ReaderCallOptions
from seeknal_dagster.connectors.files.csv.records import NO_DELIMITER
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.option_syntax import (
    CSV_CALL_SYNTAX,
    JSON_CALL_SYNTAX,
    PARQUET_CALL_SYNTAX,
)
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.templates.compiled import get_reader_file_type
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.graph.file_options import FileOptions
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.tables import Table

Options = Mapping[str, Any]

ALL_TEXT_OPTIONS: Options = {"types": {}, "all_varchar": True, "sample_size": 20480}
"""Overrides that make read_csv return every column as text."""

_OPTION_ALIASES = {
    **dict.fromkeys(("delim", "sep", "separator"), "delimiter"),
    **dict.fromkeys(("dtypes", "column_types"), "types"),
    "dateformat": "date_format",
    "timestampformat": "timestamp_format",
    "null": "nullstr",
    "column_names": "names",
}
_COMPRESSION_SUFFIXES = {"gzip": ".gz", "zstd": ".zst"}
_SYNTAXES = {"csv": CSV_CALL_SYNTAX, "json": JSON_CALL_SYNTAX, "parquet": PARQUET_CALL_SYNTAX}


class ReaderCall:
    """One call of a DuckDB file reader, with its files listed and its options evaluated."""

    def __init__(
        self,
        function_name: str,
        files: Sequence[SourceFile],
        option_sql: Mapping[str, str],
        session: RestrictedSession,
        execution: ExecutionContext,
    ) -> None:
        """`option_sql` has the SQL expression of each option, by its lower-case name."""
        self.function_name, self.files = function_name, files
        self.session, self.execution = session, execution
        self.file_type = get_reader_file_type(function_name.lower())
        self.option_sql = {_OPTION_ALIASES.get(name, name): sql for name, sql in option_sql.items()}
        """The options to pass to DuckDB, by canonical name. Corrections are added here."""
        self.options = self._evaluate_options()
        """The values of the options in the template, by canonical name."""

    def format_sql(self, overrides: Options | None = None) -> str:
        """Return the call on the listed files, with the option values `overrides` applied."""
        patterns = [glob.escape(str(file.path)) for file in self.files]
        paths = format_literal(patterns[0] if len(patterns) == 1 else patterns)
        changes = {name: format_literal(value) for name, value in (overrides or {}).items()}
        options = self.option_sql | changes
        arguments = [f"{quote_identifier(name)} = {sql}" for name, sql in options.items()]
        return f"{self.function_name}({', '.join([paths, *arguments])})"

    def create_read_context(
        self, options: Options, warn: Callable[[str], None] | None = None
    ) -> ReadContext[Table]:
        """Return a context in which a connector reads the files with the call options `options`.

        Warnings go to `warn`, or else to the node's log.

        Raises:
            NodeError: An option has a value that a YAML source would not accept.
        """
        if not options.get("auto_detect", True):
            options = {"header": False, "delimiter": ",", "skip": 0, **options}
        names = options.get("columns") or options.get("names") or ()
        types = options.get("columns") or options.get("types")
        if isinstance(types, list) and len(types) <= len(names):
            types = dict(zip(names, types, strict=False))
        if not isinstance(names, dict | list | tuple):
            raise NodeError("Write `columns` as {name: 'TYPE'}, and `names` as a list.")
        params = {**options, "types": types, "null_values": options.get("nullstr")}
        if options.get("delimiter") == "":
            params["delimiter"] = NO_DELIMITER
        file_options = FileOptions.from_params(params, name_prefix="")
        files = self.files
        if suffix := _COMPRESSION_SUFFIXES.get(str(options.get("compression")).lower()):
            files = [replace(file, name=file.name.removesuffix(suffix) + suffix) for file in files]
        call_options = ReaderCallOptions(
            names=tuple(map(str, names)),
            has_all_names=bool(options.get("columns")),
            has_full_filename=True,
            is_all_text=bool(options.get("all_varchar")),
            keeps_empty_text=bool(file_options.null_values) and "" not in file_options.null_values,
        )
        execution = self.execution
        return ReadContext(
            files=files,
            options=file_options,
            root=execution.request.project.root,
            session=execution.cursor,
            write_table=execution.write_table,
            create_scratch_path=execution.create_scratch_path,
            warn=warn or execution.log.log_warning,
            call_options=call_options,
            syntax=_SYNTAXES[self.file_type],
        )

    def create_probe_context(self, types: Mapping[str, str]) -> ReadContext[object]:
        """Return a context that converts text in the restricted session, and stores nothing.

        Its warnings are dropped: they describe how a connector would read the text, not DuckDB.
        """
        cursor = self.session.cursor

        def evaluate_query(query: str) -> object:
            return cursor.sql(f"SELECT max(COLUMNS(*)) FROM ({query})").fetchall()

        separator = self.options.get("decimal_separator", ".")
        return ReadContext(
            files=self.files,
            options=FileOptions(types=dict(types), decimal_separator=separator),
            root=self.execution.request.project.root,
            session=cursor,
            write_table=evaluate_query,
            create_scratch_path=self.execution.create_scratch_path,
            warn=lambda _: None,
            syntax=_SYNTAXES[self.file_type],
        )

    def _evaluate_options(self) -> dict[str, Any]:
        if not self.option_sql:
            return {}
        fields = ", ".join(
            f"{format_literal(name)}: {sql}" for name, sql in self.option_sql.items()
        )
        # In the argument of a table function, a bare word such as INTEGER is text.
        return dict(self.session.cursor.sql(f"FROM repeat({{{fields}}}, 1)").fetchall()[0][0])
