"""The StarRocks connector. It uses the MySQL protocol, with different column descriptors."""

import copy
import re
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.identifiers import split_qualified_name
from seeknal_dagster.connectors.mysql import types
from seeknal_dagster.connectors.mysql.client import MySQL
from seeknal_dagster.connectors.mysql.queries import quote_name

_MAX_QUERY_TIMEOUT_SECONDS = 259_200
_UNKNOWN_SYSTEM_VARIABLE = 1193
_LARGEINT_LENGTH = 40
_UTF8_CHARACTER_SET = 33


class StarRocks(MySQL):
    """Reads StarRocks tables."""

    display_name = "StarRocks"
    default_port = 9030
    session_statements = read_statements = ()
    rounds_floats = False

    def open(self) -> None:
        """Connect, and set `query_timeout`. Fall back to MySQL's behaviour on a MySQL server."""
        # The server's default of 300 seconds ends long reads. The node's `timeout` still applies.
        timeout = self.get_setting("query_timeout", str(_MAX_QUERY_TIMEOUT_SECONDS))
        if not re.fullmatch("[1-9][0-9]{0,5}", timeout) or (
            int(timeout) > _MAX_QUERY_TIMEOUT_SECONDS
        ):
            raise NodeError(
                f"`query_timeout` cannot be '{timeout}'. Use a number of seconds from 1 to "
                f"{_MAX_QUERY_TIMEOUT_SECONDS}."
            )
        super().open()
        self._is_starrocks = True
        try:
            self.run_query(f"SET query_timeout = {timeout}")
        except self.client_errors as error:
            if error.args[0] != _UNKNOWN_SYSTEM_VARIABLE:
                raise
            # The address is that of a MySQL server, whose column descriptions need no correction.
            self._is_starrocks, self.rounds_floats = False, True
            for statement in MySQL.session_statements:
                self.run_query(statement)

    def write_rows(self, request: WriteRequest) -> None:
        """Raise NodeError, because writes are not supported."""
        raise NodeError(
            "StarRocks tables are read-only, because it cannot commit several inserts as one "
            "transaction. Write to Iceberg, and read that from StarRocks."
        )

    def _get_result_fields(self, cursor: Any) -> list[Any]:
        fields = super()._get_result_fields(cursor)
        return list(map(_normalize_field, fields)) if self._is_starrocks else fields

    def _get_hash_sql(self) -> str:
        return "murmur_hash3_32(concat({}, ''))" if self._is_starrocks else super()._get_hash_sql()

    def _quote_table(self, name: str) -> str:
        parts = split_qualified_name(name)  # the first of three is a catalog
        return quote_name(*parts) if len(parts) == 3 else super()._quote_table(name)


def _normalize_field(original: Any) -> Any:
    """Return the description that MySQL would give for the column."""
    field = copy.copy(original)
    if field.type_code == types.FIELD_TYPE.NEWDECIMAL:
        field.length -= 2  # besides the sign, StarRocks counts a leading zero and an overflow digit
    elif field.type_code == types.FIELD_TYPE.STRING and field.length == _LARGEINT_LENGTH:
        field.type_code = types.INT128  # the length of a CHAR is a multiple of three
    elif field.type_code in (types.FIELD_TYPE.STRING, types.FIELD_TYPE.VAR_STRING):
        field.charsetnr = _UTF8_CHARACTER_SET  # ARRAY, MAP and STRUCT are text marked as binary
    return field
