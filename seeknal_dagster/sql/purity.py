"""Conservative static analysis of whether SQL reads anything besides its inputs.

SQL is pure if each function that it calls is in `pure_sql_names.txt`, and it names no file.
"""

import re
from functools import cache, lru_cache
from pathlib import Path

from seeknal_dagster.common.name_lists import read_name_lists
from seeknal_dagster.sql.text import split_spans

# These give the reason for the usual cases, and cover syntax that is not a function call.
_IMPURE_SYNTAX = {
    "the clock": r"""\b(current_(date|time|timestamp)|localtime(stamp)?)\b
        |\b(now|today|ago|age|get_current_time(stamp)?|transaction_timestamp
            |current_local(time|timestamp))"?\s*\(""",
    "a random source": r"""\b(random|uuid|uuidv[47]|gen_random_uuid|reservoir_quantile)"?\s*\(
        |\busing\s+sample\b|\btablesample\b""",
    "the environment": r"""\b(getenv|current_\w+|version|duckdb_\w+|pragma_\w+|txid_current)"?\s*\(
        |\b(from|join)\s+([\w"]+\.)*"?(duckdb_|pragma_|pg_settings\b)|(^|;)\s*pragma\b""",
    "an undeclared file": r"""\b(read_\w+|parquet_\w+|\w+_scan|glob|sniff_csv|st_read
            |query|query_table|json_execute_serialized_sql)"?\s*\(
        |(^|;)\s*(attach|copy|import|export|load|install|call|connect)\b
        |\.EXTENSION['"]|(?<!distinct\s)\b(from|join)\s*'
        |\b(from|join)\b((?!\b(select|where|group|order|from|join)\b)[\s\S])*?\.EXTENSION\b
        """.replace(
        "EXTENSION", "(csv|tsv|parquet|json|jsonl|ndjson|gz|zst|xlsx|arrow|avro|db|ddb|duckdb)"
    ),
}
_PATTERNS = {
    reason: re.compile(pattern, re.IGNORECASE | re.VERBOSE)
    for reason, pattern in _IMPURE_SYNTAX.items()
}
_LOOKS_LIKE_SQL = re.compile(r"\b(select|from|copy|attach|call)\b|\w\(|current_", re.IGNORECASE)
_STATEMENT_START = re.compile(
    r"\s*(select\s|from\s|with\s+\w+.*\sas\s*\(|create\s.*\sas\s)", re.IGNORECASE | re.DOTALL
)
_NAME = r"""(?:"(?:[^"]|"")*"|[^\W\d][\w$]*+)"""
_CALL = re.compile(rf"(?<![\w$])({_NAME})(\s*\()?")
_DEFINITION = re.compile(
    rf"""\b(?:macro|function|table|view|into|references|prepare|index\s+{_NAME}\s+on)\s+
    (?:if\s+not\s+exists\s+)?(?:{_NAME}\.)*({_NAME})""",
    re.IGNORECASE | re.VERBOSE,
)
_COLUMN_LIST = re.compile(rf"\s*{_NAME}\s*(?:,\s*{_NAME}\s*)*,?\s*\)")
_AFTER_COLUMN_LIST = re.compile(
    r"\s*(as\s*(not\s+)?(materialized\s*)?\(|using\s+key\b|to\b)", re.IGNORECASE
)
_COPY_OPTIONS = re.compile(r"\bto\s*('[^']*'|null)\s*(with\s*)?\([^;]*", re.IGNORECASE)
_LAST_WORD = re.compile(r"""(\w+|\S)\s*\Z""")
_BEFORE_EXPRESSION = frozenset(
    (
        *("select", "distinct", "all", "from", "join", "lateral", "on", "using", "where", "by"),
        *("having", "qualify", "limit", "offset", "and", "or", "not", "in", "like", "ilike"),
        *("between", "case", "when", "then", "else", "zone", "default", "returning"),
    )
)
# A template's declared file reads reach `find_sql_impurity` as calls of this name.
_DECLARED_READ = "declared"


@lru_cache(maxsize=256)
def find_sql_impurity(sql: str) -> str | None:
    """Return what `sql` may read besides its inputs, such as 'the clock', or None if it is pure."""
    code = _strip_literals(sql)
    return _match_impure_syntax(code) or _find_unknown_call(_COPY_OPTIONS.sub("to", code))


def find_text_impurity(value: object) -> str | None:
    """Return the first impurity in the strings of `value`: SQL, a file name, 'now' or 'today'."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(find_text_impurity, items)), None)
    if not isinstance(value, str):
        return None
    if value.lower() in ("now", "today"):
        return "the clock"
    if _STATEMENT_START.match(value):
        return find_sql_impurity(value)
    # In other text, a word before a parenthesis is rarely a function.
    is_fragment = _LOOKS_LIKE_SQL.search(value)
    return _match_impure_syntax(_strip_literals(value if is_fragment else f"'{value}'"))


@cache
def get_pure_sql_names() -> frozenset[str]:
    """Return the lower-case names that may precede a parenthesis in pure SQL."""
    sections = read_name_lists(Path(__file__).with_name("pure_sql_names.txt"))
    return frozenset().union(*sections.values())


def _strip_literals(sql: str) -> str:
    """Remove comments, and reduce each string to its file extension."""
    return "".join(
        " "
        if kind == "comment"
        else text
        if kind in ("code", "identifier")
        else _reduce_to_extension(text)
        for kind, text in split_spans(sql)
    )


def _match_impure_syntax(code: str) -> str | None:
    return next((reason for reason, pattern in _PATTERNS.items() if pattern.search(code)), None)


def _find_unknown_call(code: str) -> str | None:
    pure_names = get_pure_sql_names()
    defined_names = None
    for call in _CALL.finditer(code):
        if not call[2] or (name := call[1].strip('"').lower()) in pure_names:
            continue
        if defined_names is None:  # the body of a macro is part of `code` too
            defined_names = {
                match[1].strip('"').lower()
                for match in _DEFINITION.finditer(code)
                if _get_previous_word(code, match.start()) != "as"  # AS TABLE starts a query
            }
        if name != _DECLARED_READ and name not in defined_names and not _is_alias(code, call):
            return f"anything, through {name}()"
    return None


def _is_alias(code: str, call: re.Match[str]) -> bool:
    """Whether `call` is `name(column, ...)` as a table alias, a CTE or the source of a COPY."""
    columns = _COLUMN_LIST.match(code, call.end())
    if columns is None:
        return False
    if _AFTER_COLUMN_LIST.match(code, columns.end()):
        return True
    previous = _get_previous_word(code, call.start())
    return previous not in _BEFORE_EXPRESSION and bool(re.fullmatch(r"""\w+|[)"']""", previous))


def _get_previous_word(code: str, index: int) -> str:
    match = _LAST_WORD.search(code[max(0, index - 200) : index].rstrip()[-32:])
    return match[1].lower() if match else ""


def _reduce_to_extension(string: str) -> str:
    match = re.search(r"(\.\w+)(\?.*)?['$]", string[-300:].rpartition("/")[2])
    return f"'{match[1]}'" if match else "''"
