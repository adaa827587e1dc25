"""Find the line of the user's file that a DuckDB error refers to.

DuckDB counts lines in the executed statement, which wraps the user's SQL and has values substituted
for its placeholders. The location is mapped back by aligning the tokens of both.
"""

import re
from bisect import bisect_right
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path

from seeknal_dagster.common.errors import NodeError, Position
from seeknal_dagster.sql.text import blank_comments

_EXCERPT = re.compile(r"^(LINE (\d+): )((?:\.\.\.)?)(.*?)(?:\.\.\.)?\n( *)\^+\s*\Z", re.MULTILINE)
_TOKEN = re.compile(r"\\[nrt]|\w+|\S")
_MAX_EXHAUSTIVE_TOKENS = 3000  # beyond this, frequent tokens do not start a match
_EXECUTED_SQL = "executed_sql"


def attach_executed_sql(error: Exception, sql: str) -> None:
    """Record on `error` the exact `sql` that raised it, for `find_error_offset`."""
    setattr(error, _EXECUTED_SQL, sql)


def find_error_offset(error: Exception, sql: str) -> int | None:
    """Return the offset in the statement `sql` of the caret in `error`, or None without one."""
    if not (excerpt := _EXCERPT.search(str(error))):
        return None
    prefix, line_number, ellipsis, quoted, indent = excerpt.groups()
    executed: str = getattr(error, _EXECUTED_SQL, sql)
    lines = executed.split("\n")
    index = min(int(line_number), len(lines)) - 1
    if quoted not in lines[index]:
        # The error is in other text, such as the definition of a view that the statement reads.
        return None
    column = lines[index].find(quoted) + max(len(indent) - len(prefix) - len(ellipsis), 0)
    column = min(column, max(len(lines[index].rstrip()) - 1, 0))
    offset = sum(len(line) + 1 for line in lines[:index]) + column
    return map_offset(blank_comments(executed), offset, blank_comments(sql))


def estimate_error_offset(error: Exception, sql: str) -> int:
    """Without an excerpt, return the only use of the name that `error` quotes, or the start."""
    if (offset := find_error_offset(error, sql)) is not None:
        return offset
    code = blank_comments(sql)
    if name := re.search(r'"([^"]+)"', str(error).partition("\n")[0]):
        uses = list(re.finditer(rf"(?<!\w){re.escape(name[1])}(?!\w)", code, re.IGNORECASE))
        if len(uses) == 1:
            return uses[0].start()
    return len(code) - len(code.lstrip())


def map_offset(text: str, offset: int, original: str) -> int:
    """Return the offset in `original` from which `text[offset]` was derived."""
    start = text.find(original)
    if 0 <= start <= offset < start + len(original):
        return offset - start
    tokens, original_tokens = list(_TOKEN.finditer(text)), list(_TOKEN.finditer(original))
    if not (tokens and original_tokens):
        return 0
    index = max(bisect_right([token.start() for token in tokens], offset) - 1, 0)
    matcher = SequenceMatcher(
        a=[token[0] for token in tokens],
        b=[token[0] for token in original_tokens],
        autojunk=len(original_tokens) > _MAX_EXHAUSTIVE_TOKENS,
    )
    tag, first, _, original_first, _ = next(op for op in matcher.get_opcodes() if index < op[2])
    original_index = original_first + (index - first if tag == "equal" else 0)
    return original_tokens[min(original_index, len(original_tokens) - 1)].start()


def find_position(root: Path, start: Position, sql: str, offset: int) -> Position:
    """Return the position of `sql[offset]`, where `sql` was read from the file at `start`."""
    index = sql.count("\n", 0, offset)
    with suppress(OSError, UnicodeError):
        first_line = max(start.line, 1)
        lines = (root / start.file).read_text(encoding="utf-8-sig").split("\n")[first_line - 1 :]
        expected = sql.split("\n")[: index + 1]
        actual = lines[: index + 1]
        if len(actual) < len(expected) or not all(
            line.strip() in file_line for line, file_line in zip(expected, actual, strict=True)
        ):
            # YAML folded its lines, or wrote its line breaks as escapes.
            text = "\n".join(lines)
            tokens = list(islice(_TOKEN.finditer(text), 2 * len(_TOKEN.findall(sql)) + 8))
            text = text[: tokens[-1].end()] if tokens else ""
            line = first_line + text.count("\n", 0, map_offset(sql, offset, text))
            return Position(start.file, line)
    return Position(start.file, start.line + index)


def renumber_excerpt(message: str, line_number: int) -> str:
    """Give DuckDB's excerpt the file's `line_number`, and keep its caret aligned."""
    if not (excerpt := _EXCERPT.search(message)):
        return message
    prefix = f"LINE {line_number}: "
    indent = " " * (len(excerpt[5]) + len(prefix) - len(excerpt[1]))
    line = message[excerpt.end(1) : excerpt.start(5)]
    return f"{message[: excerpt.start()]}{prefix}{line}{indent}{message[excerpt.end(5) :]}"


def locate_error(error: Exception, root: Path, start: Position, sql: str) -> NodeError:
    """Return `error` with its position. `sql` is one statement as the file has it at `start`."""
    position = find_position(root, start, sql, estimate_error_offset(error, sql))
    return NodeError(renumber_excerpt(str(error), position.line), position)
