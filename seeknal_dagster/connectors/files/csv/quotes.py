"""Detection of a CSV file that ends inside a quoted value.

When DuckDB assigns a whole file to one thread, as it does with several files or with
`null_padding`, it silently drops everything after an unterminated quote.
"""

import re
from pathlib import Path

from seeknal_dagster.connectors.files.csv.layout import CsvLayout, create_open_quote_error
from seeknal_dagster.connectors.files.option_syntax import YAML_SYNTAX, OptionSyntax
from seeknal_dagster.graph.file_options import FileOptions


def require_closed_quotes(
    name: str,
    path: Path,
    layout: CsvLayout,
    options: FileOptions,
    *,
    has_preamble: bool,
    syntax: OptionSyntax = YAML_SYNTAX,
) -> None:
    """Raise NodeError if the file `name` has an unterminated quoted value.

    `path` has its content as uncompressed UTF-8, including `layout.preamble` if `has_preamble`.
    """
    quote, escape, delimiter, comment = (
        re.escape(character).encode()
        for character in (
            options.quote,
            layout.escape or options.quote,
            layout.delimiter,
            options.comment,
        )
    )
    boundary = rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n]|%b) *" % delimiter
    if not (
        quote and _is_last_quote_preceded_by(path, options.quote, rb"%b|%b" % (boundary, escape))
    ):
        return
    lines = path.read_bytes().splitlines(keepends=True)
    text = b"".join(lines[layout.preamble_line_count * has_preamble :])
    inside = rb"[^%b%b]++|%b%b|(?!%b)%b.?" % (quote, escape, quote, quote, quote, escape)
    quoted = rb"%b(%b)(?:%b)*+(%b)?" % (boundary, quote, inside, quote)
    pattern = rb"%b|%b[^\r\n]*" % (quoted, comment) if comment else quoted
    for value in re.finditer(pattern, text, re.DOTALL):
        if value.lastindex == 1:
            line = layout.preamble_line_count + len(text[: value.end(1)].splitlines())
            raise create_open_quote_error(f"Line {line} of {name}", syntax)


def _is_last_quote_preceded_by(path: Path, quote: str, pattern: bytes) -> bool:
    """Return whether `pattern` precedes the file's last quote that is not doubled.

    That quote nearly always follows a word, so it opens no value and no full scan is needed.
    """
    character, before = quote.encode(), None
    up_to_last = re.compile(rb"(?s)(.*)(?<!%b)(?:%b%b)*%b(?!%b)" % ((re.escape(character),) * 5))
    with path.open("rb") as file:
        while block := file.read(1 << 20) + file.readline():
            if last := up_to_last.match(block, 0, block.rfind(character) + len(character)):
                before = block[max(last.end(1) - 64, 0) : last.end(1)]
    return before is not None and re.search(rb"(?:%b)\Z" % pattern, before) is not None
