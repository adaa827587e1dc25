"""Classification of a record as a header or as data, by comparison with the records after it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from seeknal_dagster.connectors.files.text_formats import looks_typed

_SAMPLE_ROW_COUNT = 50
_NULL_MARKERS = {"", "-", "--", "\u2013", "\u2014", ".", "..", "...", ":", "?", "\\n"}
_NULL_MARKERS |= {"n/a", "#n/a", "n.a.", "na", "nan", "none", "null"}
_CURRENCY = r"([A-Z]{0,2}[$£¥€₹₩₽₺₪₫₱฿]|[A-Z]{3} |(?i:kr|rp|rs)\.? ?)"
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_CELL_CATEGORIES = re.compile(
    r"(?P<date>\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T,].*)?|\d{1,2}:\d\d(:\d\d.*| ?[AaPp][Mm])?"
    rf"|(?i:([a-z]{{3,9}},? )?(\d\d?(st|nd|rd|th|\.)?[-/ ]?{_MONTH}|{_MONTH} \d\d?(st|nd|rd|th)?)"
    r"(,?[-/ ]?\d{2,4}([ :,].*)?)?))"
    rf"|(?P<number>[-+(\u2212]?{_CURRENCY}?\s?[-+(]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?"
    r"\s?([%$£¥€₹₽]|[A-Z]{3}|CR|DR|kr)?[-)]?)"
    r"|(?P<boolean>(?i:true|false|yes|no))"
    r"|(?P<identifier>[^@\s]+@[^@\s]+\.\w+|https?://\S+|(?i:[0-9a-f]{8}-[-0-9a-f]{27}))"
)
_YEAR = re.compile(r"(1[89]|2[01])\d\d")


class Record(NamedTuple):
    """One parsed CSV record, which may span several lines."""

    cells: list[str]
    start: int
    end: int
    """`start` and `end` are zero-based line indexes, and `end` is exclusive."""

    @property
    def value_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def has_only_text(self) -> bool:
        return not any(map(looks_typed, self.cells))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(cell.strip() for cell in self.cells)


class RecordRole(Enum):
    """The function of a table's first record."""

    HEADER = auto()
    ASSUMED_HEADER = auto()
    """Text above text, with no evidence either way."""
    DATA = auto()
    AMBIGUOUS = auto()


class _Vote(Enum):
    NAME = auto()
    """Text above typed values."""
    VALUE = auto()
    """A value of the same category as those following_records."""
    YEAR = auto()
    """A year above values that are not years."""
    LABEL = auto()
    """A number or date above text."""
    POSSIBLE_VALUE = auto()
    NONE = auto()


def get_column_names(header: Sequence[str]) -> list[str]:
    """Return unique names as DuckDB does: `column3` for a missing one, `a_1` for a second `a`."""
    names: dict[str, str] = {}
    for index, cell in enumerate(header):
        name = base = cell or f"column{index:0{len(str(len(header) - 1))}}"
        repeat_count = 0
        while name.lower() in names:
            name = f"{base}_{(repeat_count := repeat_count + 1)}"
        names[name.lower()] = name
    return list(names.values())


def classify_record(
    record: Record, following_records: Sequence[Record], null_values: Collection[str] = ()
) -> RecordRole:
    """Return whether `record` names the columns of `following_records`, or is a row of data."""
    names = record.names
    null_markers = _NULL_MARKERS | {value.lower() for value in null_values}
    rows = [
        row.names for row in following_records[:_SAMPLE_ROW_COUNT] if len(row.cells) == len(names)
    ]
    rows = [row for row in rows if row != names]
    votes: Counter[_Vote] = Counter()
    for index, cell in enumerate(names):
        column = [row[index] for row in rows if row[index].lower() not in null_markers]
        if cell.lower() not in null_markers:
            votes[_vote_on_cell(cell, column)] += 1
        elif column and (cell or index) and all(map(_get_category, column)):
            # An empty first cell is how data frames name their index.
            votes[_Vote.POSSIBLE_VALUE] += 1
    return _count_votes(votes, names)


def _count_votes(votes: Counter[_Vote], names: Sequence[str]) -> RecordRole:
    name_count, value_count = votes[_Vote.NAME], votes[_Vote.VALUE]
    integers = [int(name) for name in names if name.isdecimal() and len(name) < 10]
    differences = {after - before for before, after in pairwise(integers)}
    is_series = len(differences) == 1 and 0 not in differences
    if name_count:
        is_numbered = is_series and (len(integers) > 2 or differences == {1})
        is_outvoted = value_count <= (len(integers) if is_numbered else name_count // 3)
        return RecordRole.HEADER if is_outvoted else RecordRole.AMBIGUOUS
    years = [number for number in integers if _YEAR.fullmatch(str(number))]
    is_sorted = years in (sorted(set(years)), sorted(set(years), reverse=True))
    if is_sorted and (len(years) > 2 or (len(years) == 2 and abs(years[0] - years[1]) <= 10)):
        if not value_count:
            return RecordRole.HEADER
        if value_count <= len(years) and (votes[_Vote.YEAR] or differences in ({1}, {-1})):
            return RecordRole.AMBIGUOUS
    if value_count:
        # Such as `0,1,2` or `name,1,2,3`.
        is_numbered = differences == {1} and len(integers) == value_count > 2
        is_numbered = is_numbered and integers[0] <= (len(integers) < len(names))
        return RecordRole.AMBIGUOUS if is_numbered else RecordRole.DATA
    if votes[_Vote.POSSIBLE_VALUE] or votes[_Vote.YEAR] or votes[_Vote.LABEL] == 1:
        return RecordRole.AMBIGUOUS
    return RecordRole.ASSUMED_HEADER


def _vote_on_cell(cell: str, column: Sequence[str]) -> _Vote:
    category = _get_category(cell)
    if category is None:
        if column and all(map(_get_category, column)):
            return _Vote.NAME
        is_code = any(map(str.isdigit, cell)) and _is_majority(
            [_get_code_pattern(value) == _get_code_pattern(cell) for value in column]
        )
        return _Vote.POSSIBLE_VALUE if is_code or cell in column else _Vote.NONE
    if _YEAR.fullmatch(cell) and not _is_majority([bool(_YEAR.fullmatch(v)) for v in column]):
        return _Vote.YEAR
    if not column:
        return _Vote.NONE if category == "boolean" else _Vote.VALUE
    categories = [_get_category(value) for value in column]
    if category in categories:
        is_typed = _is_majority([other is not None for other in categories])
        return _Vote.VALUE if is_typed else _Vote.POSSIBLE_VALUE
    if all(categories):
        # Dates and age groups often label columns of numbers.
        return _Vote.POSSIBLE_VALUE if category == "number" else _Vote.NAME
    return _Vote.NONE if category == "boolean" else _Vote.LABEL


def _get_category(cell: str) -> str | None:
    """Return the category of value that `cell` resembles, or None for plain text."""
    if match := _CELL_CATEGORIES.fullmatch(cell[:200]):
        return match.lastgroup
    return "digits" if looks_typed(cell) else None


def _get_code_pattern(cell: str) -> str:
    """Return a string that is equal for codes of one pattern, such as INV-7 and CRN-12."""
    return re.sub("[A-Z]", "A", re.sub(r"\d+", "9", cell))


def _is_majority(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) >= max(len(flags), 1)
