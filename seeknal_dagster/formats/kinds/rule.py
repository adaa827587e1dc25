"""`kind: rule`. A link pass moves its checks to the node of its first input."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from seeknal_dagster.common.errors import DiagnosticCode, Position
from seeknal_dagster.formats.config.data_tests import Severity, deduplicate_check_names
from seeknal_dagster.formats.config.field_types import Text
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.rules import RuleEntryConfig
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph import rules
from seeknal_dagster.graph.nodes import Check, Node, Port
from seeknal_dagster.graph.tasks import DeclarationTask, Task, UnsupportedTask

RuleEntryList = Annotated[
    list[RuleEntryConfig],
    Field(min_length=1),
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=list[RuleEntryConfig] | RuleEntryConfig,
    ),
]


class RuleParamsConfig(ConfigModel):
    """The `params` of a rule node."""

    forbids_extra_keys: ClassVar[bool] = False
    severity: Severity = "error"
    error_message: Text | None = None


class RuleConfig(NodeConfig):
    """The keys of a rule node."""

    rule: RuleEntryList = Field(description="One check or a list of checks, on the first input")

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return a node that has checks and no table."""
        overrides: dict[str, Any] = {"ports": (Port(has_table=False),), "param_types": {}}
        task: Task = DeclarationTask()
        if self.get_edges(document):
            overrides["checks"] = deduplicate_check_names(
                self._build_checks(document, load_context)
            )
        else:
            task = UnsupportedTask(reason="The rule has no table to check. Add it under `inputs:`.")
        return self.assemble_node(document, load_context, task, **overrides)

    def _build_checks(self, document: Document, load_context: LoadContext) -> Iterator[Check]:
        params = RuleParamsConfig()
        if self.params:
            params = read_config(RuleParamsConfig, document, load_context.diagnostics, "params")
        refs = tuple(edge.ref for edge in self.get_edges(document))
        labeled_rules = [
            (index, label, rule)
            for index, entry in enumerate(self.rule)
            for label, rule in entry.list_labeled_rules(refs)
        ]
        for index, label, rule in labeled_rules:
            position = document.get_position("rule", index)
            if isinstance(rule, rules.NotNull) and rule.tolerance >= 1:
                load_context.diagnostics.add_warning(
                    position,
                    "This check cannot fail: `max_null_percentage` is a fraction from 0 to 1.",
                    f"For {rule.tolerance:g}%, write {rule.tolerance / 100:g}.",
                    code=DiagnosticCode.INVALID_VALUE,
                )
            sql_position = document.get_position("rule", index, "sql", "")
            yield Check(
                name=self.name if len(labeled_rules) == 1 else f"{self.name}_{label}",
                blocking=params.severity == "error",
                description=self.description,
                position=position,
                rule=replace(_set_sql_position(rule, sql_position), message=params.error_message),
                origin=f"rule.{self.name}",
                tags=tuple(self.tags),
            )


def _set_sql_position(rule: rules.Rule, position: Position) -> rules.Rule:
    return replace(rule, sql_position=position) if isinstance(rule, rules.Assertion) else rule
