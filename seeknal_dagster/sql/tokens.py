"""Tokenizes SQL into a tree, in which a pair of brackets is the parent of its content."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from seeknal_dagster.common.errors import CompileError, DiagnosticCode
from seeknal_dagster.sql.text import split_spans

MAX_BRACKET_DEPTH = 200

TokenKind = Literal["word", "identifier", "string", "mark", "brackets", "symbol"]

_CODE = re.compile(r"(?P<mark>\0\w+\0)|(?P<word>[^\W\d][\w$]*)|(?P<symbol>\$?\w+|::|:=|\S)")
_CLOSING = {"(": ")", "[": "]", "{": "}"}


class SqlValidationError(CompileError):
    """SQL is malformed or not allowed, at the character `offset` of its text."""

    def __init__(
        self,
        offset: int,
        message: str,
        hint: str,
        *,
        code: DiagnosticCode = DiagnosticCode.INVALID_SQL,
    ) -> None:
        super().__init__(message, hint, code=code)
        self.offset = offset


@dataclass(slots=True)
class Token:
    """A token at the offsets `start` to `end`. A `mark` is the marker of a template parameter."""

    kind: TokenKind
    text: str
    """A word in lower case, a name or string without its quotes, or the opening bracket."""
    start: int
    end: int
    children: list["Token"] = field(default_factory=list)

    @property
    def key(self) -> str:
        """The text to compare with keywords and symbols. It is empty for a quoted token."""
        return "" if self.kind in ("identifier", "string", "mark") else self.text

    @property
    def is_name(self) -> bool:
        """Whether it is an identifier, quoted or not."""
        return self.kind in ("word", "identifier")


def tokenize_sql(sql: str) -> list[Token]:
    """Return the top-level tokens of `sql`, without comments.

    Raises:
        SqlValidationError: A bracket, quote or comment is unbalanced, or nesting is too deep.
    """
    open_brackets = [Token("brackets", "", 0, len(sql))]
    offset = 0
    # An unclosed quote or comment extends into the appended line, and so past the end of `sql`.
    for kind, text in split_spans(f"{sql}\n "):
        end = offset + len(text)
        if kind == "code":
            for match in _CODE.finditer(text):
                _append_token(match, offset, open_brackets)
        elif end > len(sql):
            construct = "comment" if kind == "comment" else "quote"
            raise SqlValidationError(offset, f"Unclosed {construct}.", f"Close the {construct}.")
        elif kind == "identifier":
            open_brackets[-1].children.append(
                Token(kind, text[1:-1].replace('""', '"'), offset, end)
            )
        elif kind != "comment":
            open_brackets[-1].children.append(Token("string", text.strip("'"), offset, end))
        offset = end
    if len(open_brackets) > 1:
        bracket = open_brackets[-1]
        hint = f"Add the closing '{_CLOSING[bracket.text]}'."
        raise SqlValidationError(bracket.start, f"Unclosed bracket '{bracket.text}'.", hint)
    return open_brackets[0].children


def split_at_commas(tokens: Sequence[Token]) -> list[list[Token]]:
    """Split `tokens` at top-level commas, omitting empty items."""
    items: list[list[Token]] = [[]]
    for token in tokens:
        if token.key == ",":
            items.append([])
        else:
            items[-1].append(token)
    return [item for item in items if item]


def get_key_at(tokens: Sequence[Token], index: int) -> str:
    """Return the key of the token at `index`, or an empty string if it is out of range."""
    return tokens[index].key if 0 <= index < len(tokens) else ""


def _append_token(match: re.Match[str], offset: int, open_brackets: list[Token]) -> None:
    text, start, end = match[0], offset + match.start(), offset + match.end()
    if text in _CLOSING:
        if len(open_brackets) > MAX_BRACKET_DEPTH:
            message = f"Brackets are nested more than {MAX_BRACKET_DEPTH} levels deep."
            raise SqlValidationError(
                start,
                message,
                "Split the query into several outputs.",
                code=DiagnosticCode.LIMIT_EXCEEDED,
            )
        open_brackets[-1].children.append(brackets := Token("brackets", text, start, end))
        open_brackets.append(brackets)
    elif text in (")", "]", "}"):
        if _CLOSING.get(open_brackets[-1].text) != text:
            raise SqlValidationError(start, f"Unmatched bracket '{text}'.", "Balance the brackets.")
        open_brackets.pop().end = end
    elif match["mark"]:
        open_brackets[-1].children.append(Token("mark", text.strip("\0"), start, end))
    else:
        kind: TokenKind = "word" if match["word"] else "symbol"
        open_brackets[-1].children.append(Token(kind, text.lower(), start, end))
