"""The `params` that configure how a source's files are read."""

import codecs
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from seeknal_dagster.common.errors import NodeError

_NAMED_CHARACTERS = {"\\t": "\t", "tab": "\t", "none": ""}


def _parse_character(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise ValueError("a line break always ends a row")
    return _NAMED_CHARACTERS.get(text.lower(), text)


def _require_visible(text: str) -> str:
    if text.startswith(" "):
        raise ValueError("it should be a visible character")
    return text


def _resolve_codec(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("it should be an encoding, such as cp1252 or utf-16") from None
    return codecs.lookup(name).name.replace("utf-8", "utf-8-sig").replace("-sig-sig", "-sig")


def _to_string_list(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


_Character = Annotated[str, AfterValidator(_parse_character), Field(max_length=4)]
_QuoteCharacter = Annotated[_Character, AfterValidator(_require_visible)]
_Formats = Annotated[
    list[str], BeforeValidator(_to_string_list, json_schema_input_type=list[str] | str)
]


class FileOptions(BaseModel):
    """Other params are left alone, since placeholders in `table` may use them."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    connection: str | None = Field(None, description="The connection for an s3:// path")
    delimiter: _Character | None = Field(
        None, min_length=1, validation_alias=AliasChoices("delimiter", "delim", "sep")
    )
    header: bool | None = Field(None, description="Whether a row names the columns")
    skip: int | None = Field(None, ge=0, description="How many lines stand above the table")
    quote: _QuoteCharacter = '"'
    escape: _QuoteCharacter | None = Field(
        None, description="What stands before a quote inside quotes"
    )
    comment: _Character = Field("", description="The character that starts a comment")
    encoding: Annotated[str, AfterValidator(_resolve_codec)] = "utf-8-sig"
    null_padding: bool = Field(False, description="Fill short rows with NULL")
    null_values: _Formats = Field([], description="Texts that mean NULL, such as n/a")
    decimal_separator: Literal[".", ","] | None = None
    date_format: _Formats = Field([], description="Such as %d/%m/%Y")
    types: dict[str, str] = Field({}, description="DuckDB types by column, such as {zip: text}")
    filename: bool = Field(False, description="Add a column with each row's file")
    format: str = Field("auto", description="Of JSON: auto, array or newline")
    sheet_name: str | int | None = Field(None, description="Of Excel: a name, or a number from 0")
    null_formulas: bool = Field(False, description="Of Excel: read uncalculated formulas as NULL")

    @classmethod
    def from_params(cls, params: Mapping[str, Any], name_prefix: str = "params.") -> "FileOptions":
        """Parse `params`, ignoring the case of names.

        Raises:
            NodeError: A value is invalid. The message names it with `name_prefix`.
        """
        options = {name.lower(): value for name, value in params.items() if value is not None}
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            first = error.errors()[0]
            hint = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            name = first["loc"][0]
            raise NodeError(
                f"`{name_prefix}{name}` cannot be {first['input']!r}: {hint}."
            ) from None
