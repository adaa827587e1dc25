"""The text formats of typed values, each with the SQL that converts it exactly.

DuckDB's casts silently round, truncate and trim, so a pattern guards every cast.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from seeknal_dagster.connectors.files.option_syntax import Setting
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal

_VALUE = "\0"
"""The placeholder for the column in `TextFormat.conversion`."""
_INTEGER = "(0|[1-9][0-9]*)"
_TIME = "[0-9]{1,2}:[0-9]{2}"
_MICROSECONDS = r"(\.[0-9]{1,6}0*)?"
_ISO_DATE = "[0-9]{4}(-[0-9]{1,2}-|/[0-9]{1,2}/)[0-9]{1,2}"
# No abbreviations: DuckDB resolves BST to Bangladesh, and applies daylight saving time to PST.
_ZONE = "(Z| ?[-+][0-9]{2}(:?[0-9]{2})?| UTC| GMT| [A-Z][a-z]+/[A-Za-z_/]+)"
_SPACES = " \u00a0\u202f'\u2019"
_NUMBER_OR_TIME = re.compile(r"(?i:true|false)|[-+]?[.,]?[0-9][-+0-9.,:/ TZeE]*")
_WIDE_SCALES = (18, 24, 30, 37)
_STARTS_NONZERO = "{text} >= '1' AND {text} < ':'"
_ROUND_TRIPS = "{cast}::VARCHAR = {text}"
_FAST_CHECKS = {
    "BIGINT": _ROUND_TRIPS,
    "DOUBLE": "{cast} BETWEEN 1e-300 AND 1e300 AND strlen({text}) <= 15 "
    f"AND NOT contains({{text}}, '_') AND ({_STARTS_NONZERO} OR starts_with({{text}}, '0.'))",
    "DATE": "{cast} IS NOT NULL AND {text} LIKE '20__-__-__'",
    "TIMESTAMP": "{cast} IS NOT NULL AND {text} LIKE '20__-__-_____:__:__'",
}

DECIMAL_COMMA = Setting("decimal_separator", ",")
DECIMAL_POINT = Setting("decimal_separator", ".")


@dataclass(frozen=True)
class TextFormat:
    """One way to write values of the DuckDB type `data_type` as text."""

    data_type: str
    pattern: str
    """A regular expression that is valid in both Python and DuckDB."""
    conversion: str
    """SQL that evaluates to NULL for a value that it cannot convert exactly."""
    convention: Setting | None = None
    """The setting that selects this format, if another format can match the same text."""
    warning: str | None = None
    error: str | None = None
    """The cause and hint, if conversion is unsafe. `{convention}` is a placeholder."""
    fast_check: str | None = None
    """A test of `{text}` and `{cast}`, cheaper than the pattern, that a plain cast was exact."""

    @property
    def has_guessed_grouping(self) -> bool:
        """Whether it groups digits by points or spaces, without a `decimal_separator` option."""
        return self.convention == DECIMAL_COMMA and _SPACES in self.pattern

    def matches_text(self, text: str) -> bool:
        """Return whether `pattern` matches all of `text`."""
        return _compile_pattern(self.pattern).fullmatch(text) is not None

    def build_sql(self, column: str, otherwise: str = "NULL") -> str:
        """Return SQL that converts `column`, or evaluates `otherwise` for a non-blank mismatch."""
        if self is TEXT:
            return column
        is_match = f"regexp_full_match({column}, {format_literal(f' *({self.pattern}) *')})"
        converted = f"CASE WHEN {is_match} THEN {self.conversion.replace(_VALUE, column)} END"
        mismatch = f"CASE WHEN trim({column}) <> '' THEN {otherwise} END"
        return converted if otherwise == "NULL" else f"coalesce({converted}, {mismatch})"


TEXT = TextFormat("VARCHAR", "(?s:.*)", _VALUE)


class _NumberStyle(NamedTuple):
    integer_pattern: str
    separator_pattern: str
    normalized_sql: str
    """The text without grouping, and with a decimal point."""
    convention: Setting | None

    @property
    def mantissa_pattern(self) -> str:
        separator = self.separator_pattern
        return f"({self.integer_pattern}({separator}[0-9]*)?|{separator}[0-9]+)"


def looks_typed(text: str) -> bool:
    """Return whether `text` resembles a number, time or boolean rather than a name or a note."""
    return _NUMBER_OR_TIME.fullmatch(text.strip()) is not None


@cache
def list_inferred_formats(
    decimal_separator: str | None, date_formats: tuple[str, ...]
) -> list[TextFormat]:
    """Return the formats for a column without a declared type, in order of preference.

    The types are those that DuckDB's sniffer infers for well-formed files.
    """
    boolean_cast = _build_cast("BOOLEAN", f"trim({_VALUE})")
    boolean = TextFormat("BOOLEAN", "(?i:true|false|t|f|yes|no)", boolean_cast)
    numbers = [
        text_format
        for style in _list_number_styles(decimal_separator, _INTEGER)
        for text_format in _list_number_formats(style)
    ]
    # Without the opposite boolean in the column, these are as likely a sex, a grade and Norway.
    codes = [TextFormat("VARCHAR", code, _VALUE) for code in ("F", "T", "NO")]
    return [*codes, boolean, *numbers, *list_temporal_formats(date_formats), TEXT]


@cache
def list_temporal_formats(date_formats: tuple[str, ...]) -> list[TextFormat]:
    """Return `date_formats`, the ISO formats, and other field orders if `date_formats` is empty."""
    seconds = f"{_TIME}(:[0-9]{{2}}{_MICROSECONDS})?"
    iso_patterns = {
        "DATE": _ISO_DATE,
        "TIME": seconds,
        "TIMESTAMP": f"{_ISO_DATE}([ T]{seconds})?",
        "TIMESTAMP_NS": rf"{_ISO_DATE}[ T]{_TIME}:[0-9]{{2}}(\.[0-9]{{1,9}})?",
        "TIMESTAMP WITH TIME ZONE": f"{_ISO_DATE}([ T]{seconds}{_ZONE}?)?",
    }
    formats: list[TextFormat] = []
    for date_format in date_formats:
        formats += _list_strptime_formats(date_format, None)
    for data_type, pattern in iso_patterns.items():
        fast_check = _FAST_CHECKS.get(data_type)
        formats.append(
            TextFormat(data_type, pattern, _build_cast(data_type), fast_check=fast_check)
        )
    if not date_formats:
        orders = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
        guesses = [order.replace("/", separator) for separator in "/.-" for order in orders]
        for guess in guesses:
            if guess not in ("%Y/%m/%d", "%Y-%m-%d"):
                formats += _list_strptime_formats(guess, Setting("date_format", guess))
    return formats


def list_declared_formats(
    data_type: str, decimal_separator: str | None, date_formats: tuple[str, ...]
) -> list[TextFormat]:
    """Return the formats for the declared `data_type`, which must hold every value exactly."""
    parsed = parse_type(data_type)
    if parsed.is_text:
        return [TEXT]
    if parsed.is_number or parsed.is_bignum:
        fast_check = _FAST_CHECKS["DOUBLE"] if parsed.is_float else _ROUND_TRIPS
        build_conversion = _build_range_checked_cast if parsed.is_float else _build_exact_cast
        return [
            TextFormat(
                data_type,
                f"[-+]?{style.mantissa_pattern}([eE][-+]?[0-9]+)?|(?i:nan|-?inf)",
                build_conversion(data_type, style.normalized_sql),
                style.convention,
                fast_check=fast_check if style.normalized_sql == _VALUE else None,
            )
            for style in _list_number_styles(decimal_separator, "[0-9]+")
        ]
    if parsed.is_date_or_timestamp or parsed.is_time:
        return [
            _convert_temporal_format(text_format, data_type)
            for text_format in list_temporal_formats(date_formats)
            if (text_format.data_type == "TIME") == (data_type == "TIME")
            and (has_time_zone(data_type) or not has_time_zone(text_format.data_type))
        ]
    return [TextFormat(data_type, "(?s:.*)", _build_cast(data_type))]


def list_long_number_formats() -> list[TextFormat]:
    """Return the lossless formats for plain numbers with many digits, in order of preference."""
    formats = _list_long_numbers(".*", _VALUE, None)
    return [text_format for text_format in formats if not text_format.error]


def has_time_zone(data_type: str) -> bool:
    """Return whether the DuckDB type `data_type` is a time or a timestamp with a time zone."""
    return parse_type(data_type).is_zoned_timestamp or data_type == "TIME WITH TIME ZONE"


def _list_number_styles(separator: str | None, integer_pattern: str) -> Iterator[_NumberStyle]:
    def build_grouped_pattern(separators: str) -> str:
        return f"({integer_pattern}|[1-9][0-9]{{0,2}}([{separators}][0-9]{{3}})+)"

    def remove_separators(separators: str) -> str:
        return f"regexp_replace({_VALUE}, {format_literal(f'[{separators}]')}, '', 'g')"

    if separator != ",":
        convention = None if separator else DECIMAL_POINT
        yield _NumberStyle(integer_pattern, r"\.", _VALUE, None)
        yield _NumberStyle(build_grouped_pattern(","), r"\.", remove_separators(","), convention)
    if separator != ".":
        convention = None if separator else DECIMAL_COMMA
        yield _NumberStyle(integer_pattern, ",", f"replace({_VALUE}, ',', '.')", convention)
        separators = f".{_SPACES}"
        normalized_sql = f"replace({remove_separators(separators)}, ',', '.')"
        yield _NumberStyle(build_grouped_pattern(separators), ",", normalized_sql, convention)


def _list_number_formats(style: _NumberStyle) -> Iterator[TextFormat]:
    integer, separator, text, convention = style
    fast_checks = _FAST_CHECKS if text == _VALUE else {}
    is_grouped = integer != _INTEGER
    for data_type, digits in (("BIGINT", 19), ("HUGEINT", 39)):
        pattern = f"-?{integer}" if is_grouped else f"-?(0|[1-9][0-9]{{0,{digits - 1}}})"
        cast = _build_cast(data_type, text)
        yield TextFormat(
            data_type, pattern, cast, convention, fast_check=fast_checks.get(data_type)
        )
    if not is_grouped:
        yield TextFormat("BIGNUM", f"-?{integer}", _build_cast("BIGNUM", text), convention)
    real = f"-?{style.mantissa_pattern}([eE][-+]?[0-9]{{1,3}})?|(?i:nan|-?inf(inity)?)"
    exact = (
        f"CASE WHEN strlen({_VALUE}) <= 15 AND NOT contains(lower({_VALUE}), 'e') "
        f"THEN {_build_cast('DOUBLE', text)} ELSE {_build_exact_cast('DOUBLE', text)} END"
    )
    yield TextFormat("DOUBLE", real, exact, convention, fast_check=fast_checks.get("DOUBLE"))
    decimal = f"-?{integer}({separator}[0-9]{{0,9}})?"
    yield TextFormat("DECIMAL(38,9)", decimal, _build_cast("DECIMAL(38,9)", text), convention)
    yield from _list_long_numbers(real, text, convention)


def _list_long_numbers(pattern: str, text: str, convention: Setting | None) -> Iterator[TextFormat]:
    # Formats such as %.18e print a DOUBLE with redundant digits, so converting back is lossless.
    number, digits = _build_range_checked_cast("DOUBLE", text), _extract_digits(text)
    printed = f"printf('%.' || least(greatest(strlen({digits}) - 1, 0), 99) || 'e', {number})"
    reprinted = f"CASE WHEN {_extract_digits(printed)} = {digits} THEN {number} END"
    conversion = f"coalesce({_build_exact_cast('DOUBLE', text)}, {reprinted})"
    yield TextFormat("DOUBLE", pattern, conversion, convention)
    for scale in _WIDE_SCALES:
        data_type = f"DECIMAL(38,{scale})"
        yield TextFormat(data_type, pattern, _build_exact_cast(data_type, text), convention)
    error = "has more digits than a DOUBLE or a DECIMAL keeps. Declare it `double` to round it"
    yield TextFormat("DOUBLE", pattern, number, convention, error=error)


def _list_strptime_formats(date_format: str, convention: Setting | None) -> Iterator[TextFormat]:
    is_guessed_short_year = convention is not None and "%y" in date_format
    # Without an explicit `date_format`, 1.2.26 is a version number.
    day_or_month = "[0-9]{2}" if is_guessed_short_year and "/" not in date_format else "[0-9]{1,2}"
    fields = {"%Y": "[0-9]{4}", "%y": "[0-9]{2}", "%d": day_or_month, "%m": day_or_month}
    pattern = "".join(
        fields.get(token, ".+?") if token.startswith("%") else re.escape(token).replace("\\ ", " ")
        for token in re.findall("%-?.|[^%]", date_format)
    )

    def build_strptime(*suffixes: str) -> str:
        formats = [date_format + suffix for suffix in suffixes]
        return f"try_strptime({_VALUE}, {format_literal(formats)})"

    if re.search("%-?[HIcTX]", date_format):
        data_type = "TIMESTAMP WITH TIME ZONE" if "%z" in date_format.lower() else "TIMESTAMP"
        yield TextFormat(data_type, pattern, build_strptime(""), convention)
        return
    time_pattern = rf"( {_TIME}(:[0-9]{{2}}(\.[0-9]{{1,6}})?)?( [AaPp][Mm])?)?"
    suffixes = (" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", "")
    candidates = [
        TextFormat("DATE", pattern, f"CAST({build_strptime('')} AS DATE)", convention),
        TextFormat("TIMESTAMP", pattern + time_pattern, build_strptime(*suffixes), convention),
    ]
    if not is_guessed_short_year:
        yield from candidates
        return
    # 45 may be a year of birth or of maturity.
    max_year = datetime.now(UTC).year + 1
    for text_format in candidates:
        value = text_format.conversion
        yield replace(
            text_format,
            conversion=f"CASE WHEN year({value}) <= {max_year} THEN {value} END",
            warning=f"has short years, read as 1969 to {max_year}",
        )
    error = (
        "has two-digit years that may be in the past or the future. "
        "Add {convention} to read them as 1969 to 2068"
    )
    yield replace(candidates[-1], error=error)


def _convert_temporal_format(text_format: TextFormat, data_type: str) -> TextFormat:
    """Return `text_format` with the result type `data_type`, rejecting values that it truncates."""
    if text_format.data_type == data_type:
        return text_format
    value = text_format.conversion
    narrowed = f"TRY_CAST({value} AS {data_type})"
    is_exact = f"TRY_CAST({narrowed} AS {text_format.data_type}) = {value}"
    conversion = f"CASE WHEN {is_exact} THEN {narrowed} END"
    return replace(text_format, data_type=data_type, conversion=conversion, fast_check=None)


def _build_cast(data_type: str, text: str = _VALUE) -> str:
    if has_time_zone(data_type):  # an unknown time zone makes even TRY_CAST fail
        return f"TRY(CAST({text} AS {data_type}))"
    return f"TRY_CAST({text} AS {data_type})"


def _build_range_checked_cast(data_type: str, text: str) -> str:
    """Reject overflow and underflow: a plain cast reads 12E345 as infinity, and 1e-999 as zero."""
    number = _build_cast(data_type, text)
    is_zero_or_word = f"NOT regexp_matches({text}, '^[^eE]*[1-9]')"
    is_in_range = f"{number} <> 0 AND isfinite({number})"
    return f"CASE WHEN {is_zero_or_word} OR ({is_in_range}) THEN {number} END"


def _build_exact_cast(data_type: str, text: str) -> str:
    number = _build_cast(data_type, text)
    round_tripped = f"CAST({number} AS VARCHAR)"
    has_same_digits = f"{_extract_digits(round_tripped)} = {_extract_digits(text)}"
    return f"CASE WHEN {round_tripped} = {text} OR {has_same_digits} THEN {number} END"


def _extract_digits(number: str) -> str:
    """Return SQL for the significant digits of the text expression `number`."""
    return f"trim(regexp_replace({number}, '[eE].*|[^0-9]', '', 'g'), '0')"


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)
