"""Renders Seeknal's `{{ }}` placeholders.

Text from the project's files is inserted as SQL. A runtime value is always escaped.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.compiler.runtime_values import RuntimeValue, format_marker, substitute_values
from seeknal_dagster.sql.text import split_spans

PLACEHOLDER = re.compile(
    r"\{\{\s*(?:env:\s*(?P<variable>\w+)\s*(?:\|(?P<default>[^{}]*))?"
    r"|(?P<name>[^\W\d][\w.-]*)\s*(?:\((?P<arguments>[^{}]*)\))?)\s*\}\}"
)
DATE_FUNCTIONS = ("today", "yesterday", "month_start", "year_start")
RUN_VALUES = ("run_id", "run_date", "date", "start_date", "end_date")
PARTITION_VALUES = ("partition", "partition_start", "partition_end")

_MAX_DEPTH = 16
_MAX_EXPANDED_LENGTH = 16_000_000
_BOOLEAN_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


@dataclass
class PlaceholderScope:
    """The values of one node's placeholders.

    Each method raises `NodeError` for a placeholder that is undefined or recursive.
    """

    runtime_params: Mapping[str, Any]
    """The values that are set for this run, as by --params."""
    declared_params: Mapping[str, Any]
    """The node's own params."""
    run_values: Mapping[str, Any]
    today: date
    environ: Mapping[str, str]
    common: Mapping[str, str]
    used_values: dict[str, Any] = field(default_factory=dict)
    """Every value looked up so far, for the fingerprint."""

    def resolve_param(self, name: str) -> Any:
        """Return the runtime override of the param `name`, or else its rendered declared value."""
        if self._is_overridden(name):
            return self.runtime_params[name]
        return self._render_value(self.declared_params[name], (name,))

    def render_text(self, template: str) -> str:
        """Replace the placeholders in `template`, without any escaping."""
        return self._render_string(template, ())

    def render_sql(self, template: str, mysql: bool = False) -> str:
        """Replace the placeholders in the SQL `template`, escaping runtime values."""
        return substitute_values(*self.render_marked_sql(template, mysql), mysql=mysql)

    def render_marked_sql(
        self, template: str, mysql: bool = False
    ) -> tuple[str, list[RuntimeValue]]:
        """Return the SQL with a marker for each runtime value, and those values in order."""
        if "{{" not in template:
            return template, []
        values: list[RuntimeValue] = []
        text = []
        for fragment in self._iter_fragments(_escape_comment_placeholders(template, mysql), ()):
            text.append(fragment if isinstance(fragment, str) else format_marker(len(values)))
            if isinstance(fragment, RuntimeValue):
                values.append(fragment)
        return "".join(text), values

    def _is_overridden(self, name: str) -> bool:
        """The launchpad resubmits the declared text, which does not count as an override."""
        if name not in self.runtime_params:
            return False
        value = self.runtime_params[name]
        return not isinstance(value, str) or value != self.declared_params.get(name)

    def _render_value(self, value: Any, stack: tuple[str, ...]) -> Any:
        if isinstance(value, Mapping):
            return {key: self._render_value(item, stack) for key, item in value.items()}
        if isinstance(value, list):
            return [self._render_value(item, stack) for item in value]
        if not isinstance(value, str) or "{{" not in value:
            return value
        # A value that consists of one overridden placeholder keeps the override's type.
        match = PLACEHOLDER.fullmatch(value)
        if match and not match["arguments"] and self._is_overridden(match["name"]):
            return self.runtime_params[match["name"]]
        return self._render_string(value, stack)

    def _render_string(self, template: str, stack: tuple[str, ...]) -> str:
        fragments = self._iter_fragments(template, stack)
        return "".join(
            fragment if isinstance(fragment, str) else fragment.text for fragment in fragments
        )

    def _iter_fragments(
        self, template: str, stack: tuple[str, ...]
    ) -> Iterator[str | RuntimeValue]:
        if len(stack) > _MAX_DEPTH:
            raise NodeError(f"The placeholder {{{{ {stack[-1]} }}}} refers back to itself.")
        offset = size = 0
        for match in PLACEHOLDER.finditer(template):
            yield template[offset : match.start()]
            offset = match.end()
            for fragment in self._resolve_placeholder(match, stack):
                size += len(fragment if isinstance(fragment, str) else fragment.text) + 64
                if size > _MAX_EXPANDED_LENGTH:
                    raise NodeError(f"{match[0]} expands past {_MAX_EXPANDED_LENGTH:,} characters.")
                yield fragment
        yield template[offset:]

    def _resolve_placeholder(
        self, match: re.Match[str], stack: tuple[str, ...]
    ) -> Iterator[str | RuntimeValue]:
        name = match["name"]
        parts = (match["arguments"] or "").split(",", 1)  # a default may contain commas
        arguments = [part.strip().strip("'\"") for part in parts]
        if match["variable"]:
            yield self._resolve_variable(
                match["variable"], match["default"] and match["default"].strip()
            )
        elif name == "ref" and match["arguments"]:
            yield from self._iter_fragments(f"ref({match['arguments']})", stack)
        elif self._is_overridden(name) and not match["arguments"]:
            yield self._record_value(
                name, self.runtime_params[name], self.declared_params.get(name)
            )
        elif name in self.declared_params and name not in stack and match["arguments"] is None:
            declared = self.declared_params[name]
            if isinstance(declared, str) and declared.lower() not in _BOOLEAN_WORDS:
                yield from self._iter_fragments(declared, (*stack, name))
            else:
                boolean = (
                    _BOOLEAN_WORDS.get(declared.lower()) if isinstance(declared, str) else None
                )
                yield RuntimeValue(self._render_value(declared, (*stack, name)), as_code=boolean)
        elif name in self.run_values:
            yield self._record_value(name, self.run_values[name])
        elif name in DATE_FUNCTIONS:
            yield self._record_value(
                match[0], self._evaluate_date(name, ",".join(arguments)).isoformat()
            )
        elif name == "env" and arguments[0]:
            yield self._resolve_variable(arguments[0], arguments[1] if len(arguments) > 1 else None)
        elif name in self.common:
            self.used_values[name] = self.common[name]
            yield from self._iter_fragments(self.common[name], (*stack, name))
        elif name in stack:
            raise NodeError(f"{match[0]} refers back to itself. Give it a value of its own.")
        else:
            known_names = [*self.declared_params, *self.run_values, *DATE_FUNCTIONS, *self.common]
            raise NodeError(f"{match[0]} has no value. {get_placeholder_hint(name, known_names)}")

    def _record_value(self, name: str, value: object, default: object = None) -> RuntimeValue:
        self.used_values[name] = value
        return RuntimeValue(value, default=default)

    def _resolve_variable(self, name: str, default: str | None) -> str | RuntimeValue:
        if name in self.environ:
            secrets.register_secret(self.environ[name], name)
            return self._record_value(f"env:{name}", self.environ[name], default)
        if default is None:
            raise NodeError(
                f"The environment variable {name} is not set. Export it, add it to .env, "
                f"or give a default: {{{{ env:{name}|default }}}}."
            )
        secrets.register_secret(default, name)
        return default

    def _evaluate_date(self, function: str, argument: str) -> date:
        try:
            offset = int(argument.rpartition("=")[2] or 0)
            if function == "month_start":
                year, month = divmod(self.today.year * 12 + self.today.month - 1 + offset, 12)
                return date(year, month + 1, 1)
            if function == "year_start":
                return date(self.today.year + offset, 1, 1)
            return self.today + timedelta(days=offset - (function == "yesterday"))
        except (ValueError, OverflowError):
            raise NodeError(
                f"{function}({argument}) is not a date. It takes a whole number: {function}(-1)."
            ) from None


def get_placeholder_hint(name: str, known_names: list[str]) -> str:
    """Return a hint for the undefined placeholder `name`, given `known_names`."""
    if name in ("start_date", "end_date"):
        return f"Pass --{name.replace('_', '-')}, or add `{name}` under `params:`."
    if name in PARTITION_VALUES:
        return "It is set only on a node with `partitions:`."
    return suggest_name(
        name, known_names, f"Add `{name}` under `params:`, or pass it with --params."
    )


@lru_cache(maxsize=256)
def _escape_comment_placeholders(sql: str, mysql: bool) -> str:
    """Return `sql` with the placeholders in its comments disabled."""
    return "".join(
        text.replace("{{", "{ ") if kind == "comment" else text
        for kind, text in split_spans(sql, mysql)
    )
