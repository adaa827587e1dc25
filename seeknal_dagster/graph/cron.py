"""Validates cron expressions without Dagster, which is too slow to import for that."""

import re
from datetime import datetime
from functools import cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# cronsim also accepts terms, such as `LW` and `5L`, that Dagster rejects or reads differently.
_VALUE = r"(?:[0-9]{1,3}|[a-z]{3})"
_TERM = re.compile(rf"(?P<range>\*|{_VALUE}(?:-{_VALUE})?)(?:/(?P<step>[0-9]{{1,3}}))?")
_NTH_WEEKDAY = re.compile(rf"({_VALUE})#[1-5]")

_START = datetime(1999, 12, 31, 23, 59)
_CALENDAR_CYCLE_YEARS = 28


class _Field(NamedTuple):
    name: str
    minimum: int
    maximum: int
    template: str
    """An expression that restricts only this field."""
    attribute: str
    """The attribute of `CronSim` that holds the field's values."""


_MINUTE = _Field("minute", 0, 59, "{} * * * *", "minutes")
_HOUR = _Field("hour", 0, 23, "* {} * * *", "hours")
_DAY = _Field("day", 1, 31, "* * {} * *", "days")
_MONTH = _Field("month", 1, 12, "* * * {} *", "months")
_WEEKDAY = _Field("weekday", 0, 7, "* * * * {}", "weekdays")


def normalize_cron(expression: str) -> str:
    """Return the five fields of `expression`, separated by single spaces.

    Raises:
        ValueError: Dagster would not accept `expression`, or it matches no date.
    """
    fields = _SHORTHANDS.get(expression.strip().lower(), expression).split()
    if len(fields) != 5:
        raise ValueError('write minute, hour, day, month and weekday, as in "0 2 * * *"')
    minute, hour, day, month, weekday = (field.lower() for field in fields)
    _validate_field(_MINUTE, minute)
    _validate_field(_HOUR, hour)
    _validate_field(_WEEKDAY, match[1] if (match := _NTH_WEEKDAY.fullmatch(weekday)) else weekday)
    _validate_field(_MONTH, month)
    if day != "l":
        _validate_field(_DAY, day)
    try:
        CronSim(f"* * {day} {month} *", _START)
    except CronSimError:
        raise ValueError(f"month '{month}' has no day '{day}', so it would never tick") from None
    return " ".join(fields)


@cache
def get_shortest_interval(expression: str) -> int:
    """Return the seconds between the two closest ticks, in UTC, of a normalized `expression`."""
    _, _, day, month, weekday = expression.split()
    schedule = CronSim(expression, _START)
    times = sorted(60 * h + m for h in schedule.hours for m in schedule.minutes)
    # For Dagster `*/2` restricts a field like any list, whereas cronsim treats it as a wildcard.
    day, weekday = (
        text if text == "*" else text.replace("*", f"{field.minimum}-{field.maximum}")
        for field, text in ((_DAY, day), (_WEEKDAY, weekday))
    )
    last_year = _START.year + 1 + _CALENDAR_CYCLE_YEARS
    dates = CronSim(f"0 0 {day} {month} {weekday}", _START)
    day_gap = 365 * _CALENDAR_CYCLE_YEARS
    for earlier, later in pairwise(takewhile(lambda date: date.year <= last_year, dates)):
        day_gap = min(day_gap, (later - earlier).days)
        if day_gap == 1:
            break
    return 60 * min([1440 * day_gap + times[0] - times[-1], *(b - a for a, b in pairwise(times))])


def _validate_field(field: _Field, text: str) -> None:
    for term in text.split(","):
        match = _TERM.fullmatch(term)
        if not match or int(match["step"] or 1) == 0:
            raise ValueError(f"the {field.name} cannot be '{term}'; write *, 5, 1-5, 1,3 or */2")
        if int(match["step"] or 1) > field.maximum - field.minimum + 1:
            raise ValueError(f"the step of '{term}' exceeds the range of the {field.name}")
        for value in match["range"].split("-"):
            if not _count_values(field, value):
                limits = f"{field.minimum} to {field.maximum}"
                raise ValueError(f"the {field.name} must be {limits}, not '{value}'")
        is_range = "-" in term or match["step"]
        if is_range and _count_values(field, f"{match['range']}/1") < 2:
            raise ValueError(f"the range '{term}' must go from a lower {field.name} to a higher")


def _count_values(field: _Field, term: str) -> int:
    """Return how many values of `field` match `term`, or 0 if `term` is invalid."""
    try:
        return len(getattr(CronSim(field.template.format(term), _START), field.attribute))
    except CronSimError:
        return 0
