"""Finds the tables, files and table functions that a query reads, excluding CTEs in scope.

Only the clauses that can name a table are parsed, so unknown syntax is skipped.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seeknal_dagster.sql.tokens import SqlValidationError, Token, get_key_at

# Table functions that read no file and no setting.
PURE_FUNCTIONS = frozenset(
    {"range", "generate_series", "unnest", "json_each", "json_tree", "repeat", "repeat_row"}
    | {"histogram", "histogram_values", "summary", "pg_timezone_names", "icu_calendar_names"}
)
_TABLE_OPERATORS = frozenset(
    {"pivot", "pivot_wider", "unpivot", "pivot_longer", "table", "describe", "summarize", "show"}
)
QUERY_KEYWORDS = frozenset({"select", "from", "with", "values", *_TABLE_OPERATORS})
_FROM_TERMINATORS = frozenset(
    {"select", "where", "group", "having", "window", "qualify", "order", "limit", "offset"}
    | {"fetch", "union", "intersect", "except", "returning", "do"}
)
_NON_ALIAS_KEYWORDS = frozenset(
    {"join", "inner", "left", "right", "full", "cross", "natural", "semi", "anti", "asof"}
    | {"positional", "on", "using", "tablesample", *_TABLE_OPERATORS, *_FROM_TERMINATORS}
)
_FUNCTIONS_WITH_FROM = ("extract", "substring", "trim", "overlay")


@dataclass(frozen=True)
class TableReference:
    """A table, file or table function call in a query."""

    name: Sequence[Token]
    """The parts of the dotted name."""
    arguments: Token | None = None
    """The brackets after a table function's name."""
    has_alias: bool = False

    @property
    def start(self) -> int:
        return self.name[0].start

    @property
    def end(self) -> int:
        return (self.arguments or self.name[-1]).end

    @property
    def dotted_name(self) -> str:
        return ".".join(part.text for part in self.name)


def find_references(
    tokens: Sequence[Token],
    ctes: frozenset[str] = frozenset(),
    *,
    expects_table: bool = False,
    is_from_a_clause: bool = True,
) -> Iterator[TableReference]:
    """Yield the references in `tokens` and in their subqueries.

    Args:
        tokens: A query, or a part of one.
        ctes: The lower-case names of the CTEs in scope.
        expects_table: Whether `tokens` start where a table is expected, as after FROM.
        is_from_a_clause: False in the arguments of a function such as `extract(year FROM d)`.

    Raises:
        SqlValidationError: The body of a CTE is not a query.
    """
    in_from, index = expects_table, 0
    while index < len(tokens):
        token, previous_key = tokens[index], get_key_at(tokens, index - 1)
        key = "" if previous_key in (".", "as") and token.kind == "word" else token.key
        index += 1
        if key == "with" and (with_clause := _parse_with_clause(tokens, index, ctes)):
            bodies, ctes, index = with_clause
            for body, visible_ctes in bodies:
                require_query(body.children, body.start)
                yield from find_references(body.children, visible_ctes)
            in_from = expects_table = False
        elif key == "values" and get_key_at(tokens, index) == "(":
            first, index, expects_table = index, index + 1, False
            while (get_key_at(tokens, index), get_key_at(tokens, index + 1)) == (",", "("):
                index += 2
            yield from find_references(tokens[first:index], ctes)
        elif key == "from":
            is_comparison = previous_key == "distinct" and get_key_at(tokens, index - 3) in (
                "is",
                "not",
            )
            if is_from_a_clause and not is_comparison:
                in_from = expects_table = True
        elif key == "join" or (key in (",", "straight_join") and in_from):
            expects_table = True
        elif key in _FROM_TERMINATORS:
            in_from = expects_table = False
        elif key in _TABLE_OPERATORS and (expects_table or not in_from):
            in_from, expects_table = False, True
        elif token.kind == "brackets":
            yield from find_references(
                token.children,
                ctes,
                expects_table=expects_table,
                is_from_a_clause=previous_key not in _FUNCTIONS_WITH_FROM,
            )
            expects_table = False
        elif (
            not expects_table or key in ("lateral", "only", ":") or get_key_at(tokens, index) == ":"
        ):
            continue
        else:
            reference, index = parse_reference(tokens, index - 1)
            expects_table = False
            if token.kind != "symbol" and not _is_cte(reference, ctes):
                yield reference


def parse_reference(tokens: Sequence[Token], index: int) -> tuple[TableReference, int]:
    """Return the reference that starts at `index`, and the index after its dotted name."""
    has_prefix_alias = get_key_at(tokens, index - 1) == ":"
    name = [tokens[index]]
    index += 1
    while get_key_at(tokens, index) == "." and index + 1 < len(tokens):
        name.append(tokens[index + 1])
        index += 2
    arguments = tokens[index] if get_key_at(tokens, index) == "(" else None
    is_followed = index < len(tokens) and tokens[index].is_name
    has_alias = has_prefix_alias or (
        is_followed and get_key_at(tokens, index) not in _NON_ALIAS_KEYWORDS
    )
    return TableReference(name, arguments, has_alias), index


def require_query(tokens: Sequence[Token], offset: int) -> None:
    """Raise `SqlValidationError` unless `tokens` are a query. `offset` locates empty input."""
    index = skip_with_clause(tokens)
    if get_key_at(tokens, index) == "(":
        require_query(tokens[index].children, tokens[index].start)
    elif get_key_at(tokens, index) not in QUERY_KEYWORDS:
        raise SqlValidationError(
            tokens[index].start if index < len(tokens) else offset,
            "This is not a query.",
            "Write a SELECT. Only an export may write, with one COPY ... TO or INSERT.",
        )


def skip_with_clause(tokens: Sequence[Token]) -> int:
    """Return the index of the first token after a leading WITH clause, or 0 without one."""
    with_clause = get_key_at(tokens, 0) == "with" and _parse_with_clause(tokens, 1, frozenset())
    return with_clause[2] if with_clause else 0


def _parse_with_clause(
    tokens: Sequence[Token], index: int, ctes: frozenset[str]
) -> tuple[list[tuple[Token, frozenset[str]]], frozenset[str], int] | None:
    """Return each CTE body with the CTEs in its scope, all CTE names, and the next index.

    Return None if WITH does not start a clause, as in WITH TIME ZONE.
    """
    is_recursive = get_key_at(tokens, index) == "recursive"
    index += is_recursive
    bodies = []
    while index < len(tokens) and tokens[index].kind in ("word", "identifier", "string"):
        name, after = tokens[index].text.lower(), index + 1
        while get_key_at(tokens, after) in ("(", "using", "key"):
            after += 1
        if get_key_at(tokens, after) != "as":
            break
        while get_key_at(tokens, after) in ("as", "not", "materialized"):
            after += 1
        if get_key_at(tokens, after) != "(":
            break
        bodies.append((tokens[after], ctes | {name} if is_recursive else ctes))
        ctes, index = ctes | {name}, after + 1
        if get_key_at(tokens, index) != ",":
            break
        index += 1
    return (bodies, ctes, index) if bodies else None


def _is_cte(reference: TableReference, ctes: frozenset[str]) -> bool:
    *qualifiers, name = (part.text.lower() for part in reference.name)
    is_plain = reference.arguments is None and reference.name[0].kind != "mark"
    return is_plain and name in ctes and qualifiers in ([], ["recurring"])
