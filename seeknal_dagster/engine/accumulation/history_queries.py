"""The SQL of `mode: history`.

The versions of a key are rebuilt from events in time order: each stored version's start and last
update, each gap, and each row of the extract. An event starts a version if it differs from the one
before it, so a late row takes its position among the others.
"""

from collections.abc import Sequence
from datetime import datetime

from seeknal_dagster.graph.nodes import HistorySettings
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.row_sets import AlignedTables, match_columns
from seeknal_dagster.storage.tables import Column, Table, find_column

VALIDITY_COLUMNS = (Column("valid_from", "TIMESTAMP"), Column("valid_to", "TIMESTAMP"))
_TICK = "INTERVAL 1 MICROSECOND"


class HistoryQueries:
    """Builds the queries for one extract. Their own columns start with two underscores."""

    def __init__(
        self,
        tables: AlignedTables,
        keys: Sequence[str],
        settings: HistorySettings,
        change_time: datetime,
    ) -> None:
        """`change_time` dates deletions, and without `updated_at` every other change too."""
        self._tables, self._keys, self._settings = tables, keys, settings
        self._now = f"{format_literal(change_time)}::TIMESTAMP"
        self._names = [column.name for column in tables.columns if column not in VALIDITY_COLUMNS]
        self._columns = ", ".join(map(quote_identifier, self._names))
        self._key_list = ", ".join(map(quote_identifier, keys))
        self._updated_at = find_column(tables.columns, settings.updated_at or "")
        excluded = {name.lower() for name in (*keys, settings.updated_at or "")}
        tracked = settings.tracked_columns or [n for n in self._names if n.lower() not in excluded]
        self._tracked = ", ".join(["__is_gap", *map(quote_identifier, tracked)])

    def select_changed_keys(self) -> str:
        """Return the keys whose current version differs from the extract in any column."""
        current, new = f"FROM ({self._tables.stored}) WHERE valid_to IS NULL", self._tables.new
        query = (
            f"SELECT DISTINCT {self._key_list} FROM ({new}) AS new "
            f"ANTI JOIN ({current}) AS old ON {match_columns(self._names, 'new', 'old')}"
        )
        if not self._settings.closes_deleted:
            return query
        return (
            f"{query} UNION ALL SELECT {self._key_list} FROM ({current}) AS old "
            f"ANTI JOIN ({new}) AS new ON {self._match_keys('old', 'new')}"
        )

    def select_versions(self, changed_keys: str) -> str:
        """Return all versions of the keys that the query `changed_keys` returns."""
        keys, state = self._key_list, f"row({self._tracked})"
        stored, new = (
            f"SELECT *, {self._format_update_time()} AS __update "
            f"FROM ({self._restrict_rows(query, changed_keys)})"
            for query in (self._tables.stored, self._tables.new)
        )
        return f"""
            WITH stored AS ({stored}), new AS ({new}),
            latest AS (
                SELECT {keys}, bool_or(valid_to IS NULL) AS __is_open,
                    max(greatest(valid_from, valid_to)) AS __boundary,
                    coalesce(max(__update), '-infinity') AS __last_update
                FROM stored GROUP BY ALL
            ),
            events AS ({" UNION ALL BY NAME ".join(self._list_event_queries())}),
            distinct_events AS (
                SELECT *, bool_or(__kind = 'start') OVER same AS __was_start,
                    bool_and(__kind = 'new') OVER same AS __is_new
                FROM events WINDOW same AS (PARTITION BY {keys}, __time, {state})
                QUALIFY row_number() OVER (
                    PARTITION BY {keys}, __time
                    ORDER BY __kind = 'new' DESC, __is_gap, __update DESC
                ) = 1
            ),
            compared AS (
                SELECT *, {state} IS DISTINCT FROM lag({state}) OVER timeline AS __differs
                FROM distinct_events WINDOW timeline AS (PARTITION BY {keys} ORDER BY __time)
            ),
            -- A stored version remains after an edit of `track`, unless a late row predates it.
            marked AS (
                SELECT *, __differs OR (
                    __was_start AND NOT lag(__is_new AND __differs) OVER timeline
                ) AS __is_start
                FROM compared WINDOW timeline AS (PARTITION BY {keys} ORDER BY __time)
            ),
            last_events AS (
                SELECT *, max(__time) FILTER (__is_start) OVER timeline AS valid_from,
                    lead(__time) OVER timeline AS valid_to
                FROM marked WINDOW timeline AS (PARTITION BY {keys} ORDER BY __time)
                QUALIFY lead(__is_start, 1, true) OVER timeline
            )
            SELECT {self._columns}, valid_from, valid_to FROM last_events
            WHERE NOT __is_gap ORDER BY {keys}, valid_from
        """

    def select_differences(self, changed_keys: str, versions: Table) -> str:
        """Return rows if `versions` are not the stored versions of the keys `changed_keys`."""
        names = f"{self._columns}, valid_from, valid_to"
        stored = f"SELECT {names} FROM ({self._restrict_rows(self._tables.stored, changed_keys)})"
        return (
            f"(({stored}) EXCEPT ({versions.sql})) UNION ALL (({versions.sql}) EXCEPT ({stored}))"
        )

    def _list_event_queries(self) -> list[str]:
        def select_events(kind: str, time_sql: str, source: str, is_gap: bool = False) -> str:
            values = map(quote_identifier, self._keys if is_gap else self._names)
            return (
                f"(SELECT {', '.join(f'own.{name}' for name in values)}, own.__update, "
                f"'{kind}' AS __kind, {is_gap} AS __is_gap, {time_sql} AS __time FROM {source})"
            )

        with_latest = f"AS own LEFT JOIN latest ON {self._match_keys('own', 'latest')}"
        starts, is_updated = (
            "stored",
            "__update > valid_from AND __update < coalesce(valid_to, 'infinity')",
        )
        new_time = deletion_time = self._now
        new_rows = f"new {with_latest}"
        if column := self._updated_at:
            name = quote_identifier(column.name)
            first_update = f"if({is_updated}, valid_from::{column.type}, {name})"
            starts = f"(SELECT * REPLACE ({first_update} AS {name}) FROM stored)"
            is_newest = f"__update = max(__update) OVER (PARTITION BY {self._key_list})"
            repeated = f"SELECT {self._key_list}, __update, max(valid_from) AS __from FROM stored"
            new_rows = (
                f"(SELECT *, {is_newest} AS __is_newest FROM new) {with_latest} "
                f"LEFT JOIN ({repeated} GROUP BY ALL) AS seen "
                f"ON {self._match_keys('own', 'seen')} AND own.__update = seen.__update"
            )
            # The run that closed a key, or saw it return, may be later than its newest update.
            is_current = "__is_newest AND own.__update >= __last_update"
            new_time = f"""CASE
                WHEN {is_current} AND NOT __is_open AND own.__update <= __boundary
                    THEN greatest({self._now}, __boundary)
                WHEN __from IS NOT NULL THEN greatest(__from, own.__update)
                WHEN {is_current} AND own.__update <= __boundary
                    THEN greatest({self._now}, __boundary + {_TICK})
                ELSE own.__update END"""
            deletion_time = f"greatest({self._now}, greatest(__boundary, __last_update) + {_TICK})"
        queries = [
            select_events("start", "valid_from", f"{starts} AS own"),
            select_events("update", "__update", f"stored AS own WHERE {is_updated}"),
            select_events("end", "valid_to", "stored AS own WHERE valid_to IS NOT NULL", True),
            select_events("new", new_time, new_rows),
        ]
        if self._settings.closes_deleted:
            deleted = (
                f"stored {with_latest} ANTI JOIN new ON {self._match_keys('own', 'new')} "
                "WHERE own.valid_to IS NULL"
            )
            queries.append(select_events("new", deletion_time, deleted, is_gap=True))
        return queries

    def _format_update_time(self) -> str:
        if self._updated_at is None:
            return "NULL::TIMESTAMP"
        cast = "::TIMESTAMPTZ" if self._updated_at.data_type.is_text else ""
        return f"{quote_identifier(self._updated_at.name)}{cast}::TIMESTAMP"

    def _restrict_rows(self, query: str, keys_query: str) -> str:
        match = self._match_keys("own", "changed")
        return f"FROM ({query}) AS own SEMI JOIN ({keys_query}) AS changed ON {match}"

    def _match_keys(self, left: str, right: str) -> str:
        return match_columns(self._keys, left, right)
