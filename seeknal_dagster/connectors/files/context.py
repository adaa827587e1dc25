"""The inputs, options and services of one read of source files."""

import glob
import io
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TextIO, TypeVar

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.listing import COMPRESSIONS, SourceFile
from seeknal_dagster.connectors.files.option_syntax import YAML_SYNTAX, OptionSyntax, Setting
from seeknal_dagster.graph.file_options import FileOptions
from seeknal_dagster.sql.text import format_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TableT = TypeVar("TableT")


class EmptySourceError(NodeError):
    """No file of the source has a row or a column name, so the schema is unknown.

    `fallback_query` selects an empty table if such files are valid in their format, as `[]` is.
    """

    def __init__(self, display_name: str, fallback_query: str | None = None) -> None:
        super().__init__(f"{display_name} is empty: it has no header and no rows. Save it again.")
        self.fallback_query = fallback_query


@dataclass(frozen=True)
class ReaderCallOptions:
    """Options that a template's `read_csv` call can set, and a YAML source cannot."""

    names: tuple[str, ...] = ()
    """Names for the first columns, which override those in the header."""
    has_all_names: bool = False
    is_all_text: bool = False
    keeps_empty_text: bool = False
    ignores_errors: bool = False
    has_full_filename: bool = False


@dataclass(frozen=True)
class ReadContext(Generic[TableT]):
    """One read of `files` into a table of the caller's type `TableT`."""

    files: Sequence[SourceFile]
    options: FileOptions
    root: Path
    session: "DuckDBPyConnection"
    write_table: Callable[[str], TableT]
    """Executes a query in `session` and stores the result."""
    create_scratch_path: Callable[[str], Path]
    """Returns an unused scratch path with the requested suffix."""
    warn: Callable[[str], None]
    call_options: ReaderCallOptions = ReaderCallOptions()
    syntax: OptionSyntax = YAML_SYNTAX
    """The syntax in which messages suggest options."""
    on_guessed_number: Callable[[str, str], None] | None = None
    """Called with a column's name and an example, instead of `warn`, if an undeclared column is
    read as numbers with a guessed decimal separator."""
    has_decimal_points: bool = False
    """Whether 1.234 is known to be a fraction, as it is in a workbook's number cell."""
    has_semicolons: bool = False
    """Whether the delimiter is `;`, which is typical of locales where 1.234 is an integer."""
    text_columns: frozenset[str] = frozenset()
    """Lower-case names of the columns whose text is never inferred as a number or a boolean."""

    @property
    def display_name(self) -> str:
        """The first file's name and the number of other files, for messages."""
        other_count = len(self.files) - 1
        return f"{self.files[0].name}{f' (and {other_count:,} more)' if other_count else ''}"

    def is_plain_utf8(self, file: SourceFile) -> bool:
        """Return whether `file` is uncompressed UTF-8, which DuckDB can read directly."""
        return self.options.encoding == "utf-8-sig" and not _is_compressed(file)

    @contextmanager
    def open_text(self, file: SourceFile, newline: str | None = "") -> Iterator[TextIO]:
        """Open `file` as decompressed, decoded text. `newline` is as for `open`.

        Raises:
            NodeError: Reading fails to decompress or decode the content.
        """
        if _is_compressed(file):
            import pyarrow

            codec = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}[Path(file.name).suffix.lower()]
            stream = pyarrow.input_stream(str(file.path), compression=codec)
        else:
            stream = file.path.open("rb")
        errors = "replace" if self.call_options.ignores_errors else "strict"
        try:
            with io.TextIOWrapper(stream, self.options.encoding, errors, newline) as text:
                yield text
        except UnicodeError:
            raise self.create_encoding_error(file.name) from None
        except OSError as error:
            if error.errno is not None:
                raise
            raise NodeError(
                f"{file.name} cannot be decompressed: {error}. Download it again."
            ) from None

    def copy_as_utf8(self, file: SourceFile, skip: int = 0, newline: str | None = "") -> Path:
        """Copy `file` to a scratch file as uncompressed UTF-8, omitting the first `skip` lines."""
        path = self.create_scratch_path(".txt")
        with self.open_text(file, newline) as text, path.open("w", -1, "utf-8", newline="") as copy:
            for _ in range(skip):
                text.readline()
            shutil.copyfileobj(text, copy, 1 << 20)
        return path

    def get_utf8_path(self, file: SourceFile) -> Path:
        """Return a path with the content of `file` as uncompressed UTF-8, copying if necessary."""
        return file.path if self.is_plain_utf8(file) else self.copy_as_utf8(file)

    def create_encoding_error(self, location: str) -> NodeError:
        """Return the error for bytes at `location` that the `encoding` option cannot decode."""
        encoding = self.options.encoding.removesuffix("-sig").upper()
        hint = self.syntax.format_hint(Setting("encoding", "cp1252"))
        return NodeError(
            f"{location} is not {encoding} text. Save it as UTF-8, or set its encoding with "
            f'{hint} (Excel\'s "Unicode Text" is utf-16).'
        )

    def fetch_row(self, query: str) -> tuple[Any, ...]:
        """Execute the aggregate `query` in `session`, and return its only row."""
        return self.session.execute(query).fetchall()[0]

    def has_rows(self, query: str) -> bool:
        """Return whether `query`, which must not end in a LIMIT, selects any row."""
        return bool(self.session.execute(f"{query} LIMIT 1").fetchall())


def format_path_list(paths: Sequence[Path]) -> str:
    """Return `paths` as a SQL list, escaped because DuckDB's readers treat each as a glob."""
    return format_literal([glob.escape(str(path)) for path in paths])


def _is_compressed(file: SourceFile) -> bool:
    return file.name.lower().endswith(COMPRESSIONS)
