"""The columns of a file, each with the text formats that its sampled values still allow."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import duckdb

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.context import ReadContext
from seeknal_dagster.connectors.files.nested_types import CONTAINER_TYPE_IDS
from seeknal_dagster.connectors.files.text_formats import (
    TEXT,
    TextFormat,
    list_declared_formats,
    list_inferred_formats,
)


@dataclass
class InferredColumn:
    """The state of type inference for one column."""

    name: str
    candidates: list[TextFormat]
    """The formats that no value has rejected, in order of preference."""
    is_declared: bool = False
    is_inferred: bool = False
    """Whether the file format provides no type information for it."""
    is_text: bool = True
    is_dropped_if_empty: bool = False
    sample_values: list[str] = field(default_factory=list)
    """The values examined so far. The last one is the value that rejected `last_rejected`."""
    last_rejected: TextFormat | None = None

    def add_samples(self, values: Iterable[str]) -> None:
        """Record the non-blank `values`, and drop the leading candidates that do not match them."""
        new_values = list(dict.fromkeys(filter(None, (value.strip(" ") for value in values))))
        self.sample_values += new_values
        # Stop at the first matching format. Later candidates are checked only when needed.
        while self.candidates and not self._matches_samples(self.candidates[0]):
            self.candidates = self.candidates[1:]

    @property
    def competing_formats(self) -> list[TextFormat]:
        """The preferred format, then the preferred matching format of each other convention."""
        best, *others = self.candidates
        by_convention = {best.convention: best}
        for other in others if best.convention else ():
            if (
                other.convention
                and other.convention not in by_convention
                and self._matches_samples(other)
            ):
                by_convention[other.convention] = other
        return list(by_convention.values())

    @property
    def is_unresolved(self) -> bool:
        return len(self.competing_formats) > 1 if self.sample_values else self.needs_sample

    @property
    def needs_sample(self) -> bool:
        return not self.sample_values and (len(self.candidates) > 1 or self.is_dropped_if_empty)

    @property
    def text_format(self) -> TextFormat:
        return self.candidates[0] if self.sample_values or self.is_declared else TEXT

    def _matches_samples(self, text_format: TextFormat) -> bool:
        # Without any comma, 192.168.100.200 is an IP address and 555 123 456 a phone number.
        if text_format.has_guessed_grouping and not any("," in text for text in self.sample_values):
            return False
        return text_format is TEXT or all(map(text_format.matches_text, self.sample_values))


def create_column(
    read_context: ReadContext[Any],
    name: str,
    sample: Iterable[str],
    candidates: list[TextFormat] | None = None,
) -> InferredColumn:
    """Return a text column whose candidate formats match the values in `sample`.

    A declared type overrides `candidates`, which default to all inferred formats.
    """
    options = read_context.options
    conventions = options.decimal_separator, tuple(options.date_format)
    if data_type := get_declared_type(read_context, name):
        candidates = list_declared_formats(data_type, *conventions)
    column = InferredColumn(
        name, candidates or list_inferred_formats(*conventions), bool(data_type), candidates is None
    )
    if read_context.has_decimal_points:
        column.candidates = [
            candidate for candidate in column.candidates if not candidate.has_guessed_grouping
        ]
    narrow_candidates(
        read_context, column, (value for value in sample if value not in options.null_values)
    )
    return column


def create_typed_column(read_context: ReadContext[Any], name: str) -> InferredColumn:
    """Return a column that keeps the reader's type unless the `types` option declares one."""
    column = create_column(read_context, name, (), [TEXT])
    column.is_text = False
    return column


def get_declared_type(read_context: ReadContext[Any], column: str) -> str | None:
    """Return the canonical DuckDB type that the `types` option declares for `column`, if any.

    Raises:
        NodeError: The declared type is unknown or nested.
    """
    types = read_context.options.types
    declared = next((types[name] for name in types if name.lower() == column.lower()), None)
    if declared is None:
        return None
    with suppress(duckdb.Error):
        data_type = read_context.session.sqltype(declared)
        # A cast to a nested type could round its leaves without a check.
        if data_type.id not in CONTAINER_TYPE_IDS:
            return str(data_type)
    raise NodeError(
        f"{read_context.syntax.format_path('types')} gives '{column}' the type '{declared}', which "
        "is not a plain DuckDB type. Use one such as text, bigint, double, decimal(18,2), date or "
        "timestamp."
    )


def narrow_candidates(
    read_context: ReadContext[Any], column: InferredColumn, values: Iterable[str]
) -> None:
    """Add `values` to the samples of `column`. Raise NodeError if no candidate format remains."""
    previous = column.candidates or [column.last_rejected or TEXT]
    column.add_samples(values)
    if column.candidates:
        return
    samples, syntax = column.sample_values, read_context.syntax
    outliers = (text for text in samples if not any(f.matches_text(text) for f in previous))
    mismatch = samples[-1] if column.last_rejected else next(outliers, samples[-1])
    raise NodeError(
        f"Column '{column.name}' of {read_context.display_name} has {mismatch[:80]!r}, which "
        f"{previous[0].data_type} cannot hold exactly. Correct the value, declare another type in "
        f"{syntax.format_path('types')}, or define its meaning with "
        f"{syntax.format_name('null_values')}, `date_format` or `decimal_separator`."
    )
