"""The `tests` key of a node."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from seeknal_dagster.common.errors import Diagnostic, DiagnosticCollector, ProjectError
from seeknal_dagster.formats.config.field_types import CaseInsensitive, Text, TextList
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph import rules
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Check

Severity = Annotated[Literal["error", "warn", "warning"], CaseInsensitive]
ColumnList = Annotated[TextList, Field(min_length=1)]


class AcceptedValuesConfig(ConfigModel):
    """The `accepted_values` block of a test."""

    column: Text
    values: list[Any] = Field(min_length=1, description="NULL always passes")


class DataTestConfig(ConfigModel):
    """One entry of `tests`."""

    not_null: ColumnList | None = None
    unique: ColumnList | None = Field(None, description="Columns whose combination must not repeat")
    accepted_values: AcceptedValuesConfig | None = None
    severity: Severity = "error"
    port: Text | None = Field(None, description="The output to test, if the node has several")

    @model_validator(mode="after")
    def _require_rule(self) -> Self:
        if not (self.not_null or self.unique or self.accepted_values or self.model_extra):
            raise ValueError("set `not_null`, `unique` or `accepted_values`")
        return self

    def list_named_rules(self) -> Iterator[tuple[str, str, rules.Rule]]:
        """Yield the check name, description and rule of each test in this entry."""
        if columns := self.not_null:
            rule = rules.NotNull(columns=tuple(columns))
            yield f"not_null_{'_'.join(columns)}", f"No NULL in {', '.join(columns)}.", rule
        if columns := self.unique:
            unique = rules.Unique(columns=tuple(columns))
            yield f"unique_{'_'.join(columns)}", f"One row per {', '.join(columns)}.", unique
        if accepted := self.accepted_values:
            values = tuple(value for value in accepted.values if value is not None)
            yield (
                f"accepted_values_{accepted.column}",
                f"{accepted.column} is one of {', '.join(map(str, values))}.",
                rules.AcceptedValues(column=accepted.column, values=values),
            )


def read_data_tests(document: Document, load_context: LoadContext) -> tuple[Check, ...]:
    """Return the checks under `tests`.

    An invalid entry is only a warning, because Seeknal never reads the key.
    """
    entries = document.get_value("tests")
    paths: list[tuple[str | int, ...]] = [("tests",)]
    if isinstance(entries, list):
        paths = [("tests", index) for index in range(len(entries))]
    checks: list[Check] = []
    for path in paths:
        key_diagnostics = DiagnosticCollector()
        try:
            test = read_config(DataTestConfig, document, key_diagnostics, *path)
        except ProjectError as error:
            _report_as_warnings(load_context, error.diagnostics, "This test is not run.")
            continue
        _report_as_warnings(load_context, key_diagnostics.diagnostics, "It is ignored.")
        checks += [
            Check(
                name=name,
                port=test.port,
                blocking=test.severity == "error",
                description=description,
                position=document.get_position(*path),
                rule=rule,
            )
            for name, description, rule in test.list_named_rules()
        ]
    return deduplicate_check_names(checks)


def deduplicate_check_names(checks: Iterable[Check]) -> tuple[Check, ...]:
    """Return `checks` with a numeric suffix on each repeated name.

    A name must be unique per port, because it is a Dagster key and part of a file name.
    """
    distinct: dict[tuple[str | None, str], Check] = {}
    for check in checks:
        stem = name = sanitize_name(check.name, max_length=100)
        suffix = 1
        while (check.port, name.lower()) in distinct:
            name = f"{stem}_{(suffix := suffix + 1)}"
        distinct[check.port, name.lower()] = replace(check, name=name) if check.rule else check
    return tuple(distinct.values())


def _report_as_warnings(
    load_context: LoadContext, diagnostics: Iterable[Diagnostic], consequence: str
) -> None:
    for diagnostic in diagnostics:
        load_context.diagnostics.add_warning(
            diagnostic.position,
            f"{diagnostic.message} {consequence}",
            diagnostic.hint,
            code=diagnostic.code,
        )
