"""Queries for the definition of a PostgreSQL table in the system catalogs."""

from typing import NamedTuple

from seeknal_dagster.connectors.base.provisional_columns import PROVISIONAL_TYPE_COMMENT
from seeknal_dagster.connectors.postgresql.connection import PostgreSQLConnection
from seeknal_dagster.sql.text import format_literal


class Column(NamedTuple):
    """The definition of a table's column."""

    data_type: str
    """As format_type() prints it."""
    base_type: str
    """The scalar type beneath any domains and arrays, without a length or precision."""
    category: str
    """pg_type.typcategory of `base_type`."""
    is_array: bool
    is_not_null: bool = False
    has_default: bool = False
    is_provisional: bool = False
    """Whether it was created from a column without values, and has received none since."""


class Relation(NamedTuple):
    """The properties of a table or view that affect how it is written."""

    kind: str
    """pg_class.relkind."""
    has_row_security: bool
    """Whether row-level security applies to the current role."""
    has_rules: bool
    has_dependents: bool
    """Whether it has any grant, policy, constraint, default, index, trigger or view."""

    @property
    def is_table(self) -> bool:
        return self.kind in ("r", "p")


class ForeignKey(NamedTuple):
    """A foreign key that references the table."""

    name: str
    table: str
    """The referencing table, quoted."""
    columns: list[str]
    referenced_columns: list[str]
    is_cascading: bool
    """Whether ON DELETE deletes or updates the referencing rows."""
    is_self_reference: bool
    has_row_security: bool


def _format_oid(table: str) -> str:
    return f"{format_literal(table)}::regclass"


def read_relation(database: PostgreSQLConnection, table: str) -> Relation:
    """Return the properties of the quoted `table`."""
    (row,) = database.fetch_rows(f"""
        SELECT relkind::text, row_security_active(oid), relhasrules,
            relrowsecurity OR relispartition OR relkind <> 'r' OR relacl IS NOT NULL OR EXISTS (
                SELECT FROM pg_depend
                WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND deptype <> 'i'
            )
        FROM pg_class c WHERE oid = {_format_oid(table)}
    """)
    return Relation(*row)


def read_columns(database: PostgreSQLConnection, table: str) -> dict[str, Column]:
    """Return the columns of the quoted `table` by name, in table order."""
    provisional_comment = format_literal(PROVISIONAL_TYPE_COMMENT)
    rows = database.fetch_rows(f"""
        WITH RECURSIVE layer(attnum, type_oid, is_array, depth) AS (
            SELECT attnum, atttypid, false, 0 FROM pg_attribute
            WHERE attrelid = {_format_oid(table)} AND attnum > 0 AND NOT attisdropped
            UNION ALL
            SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                is_array OR typcategory = 'A', depth + 1
            FROM layer JOIN pg_type ON oid = type_oid WHERE typtype = 'd' OR typcategory = 'A'
        )
        SELECT DISTINCT ON (attnum) attname::text, format_type(atttypid, atttypmod),
            format_type(type_oid, -1), base.typcategory::text, is_array, attnotnull,
            atthasdef OR attidentity <> '' OR own.typdefault IS NOT NULL,
            coalesce(col_description(attrelid, attnum) = {provisional_comment}, false)
        FROM layer JOIN pg_attribute USING (attnum)
        JOIN pg_type base ON base.oid = type_oid JOIN pg_type own ON own.oid = atttypid
        WHERE attrelid = {_format_oid(table)} ORDER BY attnum, depth DESC
    """)
    return {name: Column(*fields) for name, *fields in rows}


def read_foreign_keys(database: PostgreSQLConnection, table: str) -> list[ForeignKey]:
    """Return the foreign keys that reference `table`, its partitions or its child tables."""
    rows = database.fetch_rows(f"""
        WITH RECURSIVE tree(member) AS (
            SELECT {_format_oid(table)}::oid
            UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member
        )
        SELECT conname::text, conrelid::regclass::text, {_list_names("conrelid", "conkey")},
            {_list_names("confrelid", "confkey")}, confdeltype IN ('c', 'n', 'd'),
            conrelid IN (TABLE tree), row_security_active(conrelid)
        FROM pg_constraint k WHERE contype = 'f' AND confrelid IN (TABLE tree) AND NOT EXISTS (
            SELECT FROM pg_constraint WHERE oid = k.conparentid AND confrelid IN (TABLE tree)
        ) ORDER BY conname
    """)
    return [ForeignKey(*row) for row in rows]


def read_unique_keys(database: PostgreSQLConnection, table: str) -> list[set[str]]:
    """Return the columns of each valid unique index that has no predicate or expression."""
    rows = database.fetch_rows(
        f"SELECT {_list_names('indrelid', 'indkey::int2[]')} FROM pg_index "
        f"WHERE indrelid = {_format_oid(table)} AND indisunique AND indisvalid "
        "AND indpred IS NULL AND indexprs IS NULL"
    )
    return [set(names) for (names,) in rows]


def can_access_all_rows(database: PostgreSQLConnection, table: str, command: str) -> bool:
    """Return whether the policies pass every row to SELECT and to pg_policy.polcmd `command`."""
    policies = database.fetch_rows(f"""
        SELECT polcmd::text, polpermissive, pg_get_expr(polqual, polrelid) = 'true' FROM pg_policy
        WHERE polrelid = {_format_oid(table)} AND polqual IS NOT NULL AND EXISTS (
            SELECT FROM unnest(polroles) AS role_oid
            WHERE CASE role_oid WHEN 0 THEN true ELSE pg_has_role(role_oid, 'USAGE') END
        )
    """)

    def passes_all_rows(required: str) -> bool:
        applied = [
            flags for policy_command, *flags in policies if policy_command in (required, "*")
        ]
        return [True, True] in applied and [False, False] not in applied

    return passes_all_rows("r") and passes_all_rows(command)


def _list_names(relation: str, numbers: str) -> str:
    return (
        f"ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS n(attnum, ordinal) "
        f"JOIN pg_attribute USING (attnum) WHERE attrelid = {relation} ORDER BY ordinal)"
    )
