"""Finds what a template's statement reads and writes, and checks that it is declared."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seeknal_dagster.common.errors import DiagnosticCode, suggest_name
from seeknal_dagster.compiler.template_sql import Statement, get_port_table_name
from seeknal_dagster.graph.templates import PATH_TYPES, Template
from seeknal_dagster.sql.scopes import (
    PURE_FUNCTIONS,
    QUERY_KEYWORDS,
    TableReference,
    find_references,
    parse_reference,
    require_query,
    skip_with_clause,
)
from seeknal_dagster.sql.tokens import SqlValidationError, Token, get_key_at, split_at_commas

_READER = re.compile(r"read_(?!duckdb)\w+|parquet_\w+|sniff_csv|glob")


@dataclass(frozen=True)
class FileRead:
    """A call of a file reader, such as `read_csv`."""

    call: TableReference
    paths: Sequence[Token]
    """The parameter markers in the first argument."""
    arguments: Sequence[Sequence[Token]]


@dataclass(frozen=True)
class Copy:
    """An export's `COPY ... TO` statement."""

    rows: Token
    """A query in brackets, or an input's name."""
    columns: Token | None
    destination: Token
    options: Sequence[Token]


@dataclass(frozen=True)
class Insert:
    """An export's `INSERT INTO` statement."""

    verb: Sequence[Token]
    """The tokens from INSERT to INTO."""
    target: Sequence[Token]
    """A connection's marker, then the parts of the table's name."""
    columns: Sequence[str]
    by_name: bool
    query: Sequence[Token]


@dataclass(frozen=True)
class StatementAccess:
    """The external files and tables that one statement reads, and what it writes."""

    files: Sequence[FileRead]
    tables: Sequence[TableReference]
    """The tables that are read through a connection."""
    write: Copy | Insert | None


def analyze_access(statement: Statement, template: Template) -> StatementAccess:
    """Return the external reads and the write of `statement`.

    Raises:
        SqlValidationError: It accesses something that `template` does not declare.
    """
    tokens = statement.tokens
    write: Copy | Insert | None = None
    if statement.block.role != "export":
        require_query(tokens, 0)
        reads = list(find_references(tokens))
    elif get_key_at(tokens, 0) == "copy":
        write = _parse_copy(tokens, template)
        reads = list(find_references([write.rows], expects_table=True))
        reads += find_references(write.options)
    else:
        write = _parse_insert(tokens, template)
        reads = list(find_references([*tokens[: skip_with_clause(tokens)], *write.query]))
    declared_tables = {
        get_port_table_name(name).lower() for name in (*template.inputs, *template.outputs)
    }
    files, tables = [], []
    for reference in reads:
        first, name = reference.name[0], reference.dotted_name.lower()
        is_call = reference.arguments is not None
        if name in (PURE_FUNCTIONS if is_call else declared_tables) and first.kind != "mark":
            continue
        if template.kind == "source" and is_call and _READER.fullmatch(name):
            files.append(_parse_file_read(reference, template))
        elif (
            template.kind == "source" and not is_call and _is_connection_table(reference, template)
        ):
            tables.append(reference)
        else:
            raise _build_undeclared_error(reference, template)
    return StatementAccess(files, tables, write)


def _has_type(token: Token, template: Template, *types: str) -> bool:
    return token.kind == "mark" and template.parameters[token.text].type in types


def _is_connection_table(reference: TableReference, template: Template) -> bool:
    first, *parts = reference.name
    is_named = bool(parts) and all(part.is_name for part in parts)
    return is_named and _has_type(first, template, "connection")


def _build_undeclared_error(reference: TableReference, template: Template) -> SqlValidationError:
    name, first = reference.dotted_name, reference.name[0]
    object_type = (
        "table function" if reference.arguments else "file" if first.kind == "string" else "table"
    )
    ports = [*template.inputs, *template.outputs]
    if template.kind == "source" and _has_type(first, template, *PATH_TYPES):
        hint = f"Call a reader, as in read_csv({{{{ {name} }}}})."
    elif object_type == "table" and name in ports:
        hint = f"Write it in braces: {{{{ {name} }}}}."
    elif template.kind == "source":
        hint = "Read a file as read_csv({{ file }}), or a table as {{ connection }}.name."
    elif object_type == "table" and first.kind != "mark":
        hint = suggest_name(name, [f"{{{{{port}}}}}" for port in ports], "Declare it with @input.")
    else:
        hint = "Read it in a template with `-- @kind source`, and take that as an @input."
    article = "An" if template.kind == "export" else "A"
    subject = f"{article} {template.kind}"
    message = f"{subject} reads only what it declares, and not the {object_type} '{name}'."
    return SqlValidationError(reference.start, message, hint, code=DiagnosticCode.UNDECLARED_ACCESS)


def _parse_file_read(call: TableReference, template: Template) -> FileRead:
    assert call.arguments is not None
    arguments = split_at_commas(call.arguments.children)
    paths = arguments[0] if arguments else []
    if len(paths) == 1 and paths[0].key == "[":
        paths = [token for token in paths[0].children if token.key != ","]
    if not paths or not all(_has_type(path, template, *PATH_TYPES) for path in paths):
        raise SqlValidationError(
            call.start,
            f"A source reads only its declared files, and {call.dotted_name} has another argument.",
            "Declare each path as `-- @param name: file(connection)`, and pass {{ name }}.",
            code=DiagnosticCode.UNDECLARED_ACCESS,
        )
    return FileRead(call, paths, arguments)


def _parse_copy(tokens: Sequence[Token], template: Template) -> Copy:
    to_index = next((index for index in (2, 3) if get_key_at(tokens, index) == "to"), None)
    if to_index is None:
        hint = "Write COPY {{ rows }} TO {{ destination }}, or put a query in brackets."
        raise SqlValidationError(tokens[0].start, "An export's COPY can only write an input.", hint)
    if tokens[1].key == "(":
        require_query(tokens[1].children, tokens[1].start)
    target, options = tokens[to_index + 1 : to_index + 2], tokens[to_index + 2 :]
    is_joined = bool(options) and options[0].kind == "symbol"
    if not target or is_joined or not _has_type(target[0], template, *PATH_TYPES):
        raise SqlValidationError(
            tokens[to_index].start,
            "An export writes only to its declared destination.",
            "Declare `-- @param path: destination(connection)`, and write TO {{ path }}.",
            code=DiagnosticCode.UNDECLARED_ACCESS,
        )
    return Copy(tokens[1], tokens[2] if to_index == 3 else None, target[0], options)


def _parse_insert(tokens: Sequence[Token], template: Template) -> Insert:
    start = skip_with_clause(tokens)
    into_index = next(
        (i for i in (start + 1, start + 3) if get_key_at(tokens, i) == "into"), len(tokens)
    )
    if get_key_at(tokens, start) != "insert" or into_index + 1 >= len(tokens):
        hint = "Write COPY ... TO or INSERT INTO, or make it a transform with an @output."
        raise SqlValidationError(tokens[0].start, "This statement exports nothing.", hint)
    target, index = parse_reference(tokens, into_index + 1)
    if not _is_connection_table(target, template):
        raise SqlValidationError(
            target.start,
            "An export inserts only into a declared connection.",
            "Declare `-- @param db: connection`, and write INSERT INTO {{ db }}.name.",
            code=DiagnosticCode.UNDECLARED_ACCESS,
        )
    columns: list[str] = []
    by_name = False
    while index < len(tokens):
        if get_key_at(tokens, index) in ("as", "by"):
            by_name |= (get_key_at(tokens, index), get_key_at(tokens, index + 1)) == ("by", "name")
            index += 2
        elif get_key_at(tokens, index) == "(" and (
            names := list(_parse_column_list(tokens[index]))
        ):
            columns, index = names, index + 1
        else:
            break
    return Insert(tokens[start : into_index + 1], target.name, columns, by_name, tokens[index:])


def _parse_column_list(brackets: Token) -> Iterator[str]:
    if get_key_at(brackets.children, 0) not in (*QUERY_KEYWORDS, "("):
        yield from (token.text for token in brackets.children if token.is_name)
