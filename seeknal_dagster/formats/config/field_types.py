"""Field types that convert and validate the values of config keys."""

import re
from datetime import date, datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES_PER_UNIT = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES_PER_UNIT |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}


def _number_to_string(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _to_lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _build_unit_validator(units: dict[str, Any], example: str) -> BeforeValidator:
    def parse_quantity(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", value.strip().lower())
        if not match or match[2] not in ("", *units):
            raise ValueError(f"write a number and one of {', '.join(units)}, as in {example}")
        return float(match[1]) * units.get(match[2], 1)

    return BeforeValidator(parse_quantity, json_schema_input_type=str | float)


Text = Annotated[str, BeforeValidator(_number_to_string, json_schema_input_type=str | float)]
TextList = Annotated[
    list[Text], BeforeValidator(_wrap_in_list, json_schema_input_type=list[Text] | Text)
]
Duration = Annotated[float, Field(gt=0, lt=1e9), _build_unit_validator(_SECONDS_PER_UNIT, "10m")]
"""In seconds."""
Lookback = Annotated[float, Field(ge=0, lt=1e18), _build_unit_validator(_SECONDS_PER_UNIT, "1h")]
"""In seconds, or a count."""
ByteSize = Annotated[float, Field(gt=0, lt=1e18), _build_unit_validator(_BYTES_PER_UNIT, "4GB")]
"""In bytes."""
CaseInsensitive = BeforeValidator(_to_lowercase)
"""For a Literal of lower-case words."""


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"'{name}' is not a time zone. Use a name such as Europe/Oslo") from None
    return name


def _parse_iso_time(value: Any) -> Any:
    text = value.isoformat() if isinstance(value, date) else str(value)
    try:
        return datetime.fromisoformat(text).replace(tzinfo=None)
    except ValueError:
        raise ValueError(f"write it as 2026-01-31 or 2026-01-31 06:00, not {text}") from None


TimeZone = Annotated[str, AfterValidator(_validate_time_zone)]
IsoTime = Annotated[datetime, BeforeValidator(_parse_iso_time, json_schema_input_type=str)]
