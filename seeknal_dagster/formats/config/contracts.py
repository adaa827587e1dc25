"""The `contract` key of a node."""

import re
from typing import Annotated

from pydantic import AfterValidator

from seeknal_dagster.formats.config.field_types import Text

_COMMON_TYPE = re.compile(
    r"(bigint|integer|int|double|boolean|varchar|text|date|timestamp|timestamptz)(\[\])?",
    re.IGNORECASE,
)


def _validate_type(text: str) -> str:
    if _COMMON_TYPE.fullmatch(text):  # importing DuckDB would slow down every command
        return text
    import duckdb

    try:
        return str(duckdb.sqltype(text))
    except duckdb.Error:
        raise ValueError(
            f"'{text}' is not a DuckDB type. Write one such as bigint, varchar or date, and put "
            'a type with a comma in quotes: "decimal(12,2)"'
        ) from None


def _validate_names(contract: dict[str, str]) -> dict[str, str]:
    if len(set(map(str.lower, contract))) < len(contract):
        raise ValueError("list each column once; names are compared without regard to case")
    return contract


Contract = Annotated[
    dict[Text, Annotated[Text, AfterValidator(_validate_type)]], AfterValidator(_validate_names)
]
