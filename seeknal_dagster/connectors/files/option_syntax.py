"""Formatting of reader options in messages, in the syntax of the node that sets them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from seeknal_dagster.sql.text import format_literal


class Setting(NamedTuple):
    """A value for the `FileOptions` field `name`."""

    name: str
    value: bool | int | str | list[str] | dict[str, str]


@dataclass(frozen=True)
class OptionSyntax:
    """How a node sets reader options: as YAML `params`, or as arguments of a SQL call."""

    is_sql: bool
    option_names: Mapping[str, str] = field(default_factory=dict)
    """The options that this syntax names differently from `FileOptions`."""
    can_declare_types: bool = True

    def format_name(self, name: str) -> str:
        """Return the name of the option `name`, in backticks."""
        return f"`{self.option_names.get(name, name)}`"

    def format_path(self, name: str) -> str:
        """Return `format_name(name)`, qualified with `params.` in YAML."""
        return self.format_name(name) if self.is_sql else f"`params.{name}`"

    def format_setting(self, setting: Setting) -> str:
        """Return the code that sets `setting`, in backticks."""
        name = self.option_names.get(setting.name, setting.name)
        if self.is_sql:
            return f"`{name} = {format_literal(setting.value)}`"
        return f"`{name}: {_format_yaml_value(setting)}`"

    def format_hint(self, *alternatives: Setting) -> str:
        """Return the code for each of `alternatives`, and where to write it."""
        location = "in the reader's call" if self.is_sql else "under `params:`"
        return f"{' or '.join(map(self.format_setting, alternatives))} {location}"


YAML_SYNTAX = OptionSyntax(is_sql=False)
CSV_CALL_SYNTAX = OptionSyntax(is_sql=True, option_names={"null_values": "nullstr"})
JSON_CALL_SYNTAX = OptionSyntax(is_sql=True, option_names={"types": "columns"})
PARQUET_CALL_SYNTAX = OptionSyntax(is_sql=True, can_declare_types=False)


def create_type_setting(column: str, data_type: str = "VARCHAR") -> Setting:
    """Return the setting that declares the DuckDB type `data_type` for `column`."""
    return Setting("types", {column: data_type})


def _format_yaml_value(setting: Setting) -> str:
    match setting.value:
        case dict() as types:
            ((column, data_type),) = types.items()
            return f"{{{column}: {'text' if data_type == 'VARCHAR' else data_type.lower()}}}"
        case list() as values:
            return str(values)
        case "":
            return "none"
        case str() as text if re.fullmatch(r"\w[\w ]*", text):
            return text
        case value:
            return json.dumps(value, ensure_ascii=False)
