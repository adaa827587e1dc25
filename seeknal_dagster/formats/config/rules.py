"""The entries of a rule's `rule:` block."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from seeknal_dagster.formats.config.field_types import CaseInsensitive, Duration, Text, TextList
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.graph import rules
from seeknal_dagster.sql.text import format_literal

RuleType = Literal[
    "null", "range", "uniqueness", "freshness", "sql_assertion", "profile_check", "custom"
]

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_THRESHOLD = re.compile(
    rf"(?:[<>]=?|==?|!=|<>)\s*{_NUMBER}|between\s+{_NUMBER}\s+and\s+{_NUMBER}", re.I | re.ASCII
)
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.+Z-]+)?|\d\d:\d\d[\d:.]*")


def _parse_threshold(text: str) -> str:
    if not _THRESHOLD.fullmatch(text.strip()):
        raise ValueError(
            'write the condition that triggers it, as in "> 5", "!= 0" or "between 1 and 9"'
        )
    # The space prevents a sign from being parsed as part of the operator.
    return re.sub(r"^([<>=!]+)\s*", r"\1 ", text.strip())


def _format_bound(value: str) -> str:
    """Quote a date or time, which SQL would otherwise evaluate as a subtraction."""
    return format_literal(value) if _DATE_OR_TIME.fullmatch(value) else value


# Unlike a timeout, an age may be zero or a century.
Age = Annotated[float, Field(ge=0, lt=6e10), get_args(Duration)[-1]]
Threshold = Annotated[Text, AfterValidator(_parse_threshold)]
Bound = Annotated[Text, Field(min_length=1), AfterValidator(_format_bound)]


class RuleLimitsConfig(ConfigModel):
    """The `params` block of a rule entry."""

    forbids_extra_keys: ClassVar[bool] = False
    max_null_percentage: float = Field(0, ge=0, description="A fraction: 0.05 is five percent")
    min_val: Bound | None = None
    max_val: Bound | None = None
    max_age: Age | None = None


class MetricLimitConfig(ConfigModel):
    """One entry of `checks` in a `profile_check` rule."""

    forbids_extra_keys: ClassVar[bool] = False
    metric: Annotated[str, CaseInsensitive]
    column: Text = rules.WHOLE_TABLE
    warn: Threshold | None = None
    fail: Threshold | None = None

    @model_validator(mode="after")
    def _require_threshold(self) -> Self:
        if not (self.warn or self.fail):
            raise ValueError('set `warn` or `fail`, as in fail: "> 5"')
        return self


class RuleEntryConfig(ConfigModel):
    """One entry of `rule`."""

    forbids_extra_keys: ClassVar[bool] = False
    type: Annotated[RuleType, CaseInsensitive] | None = None
    column: Text | None = None
    columns: TextList = []
    sql: str | None = None
    checks: list[MetricLimitConfig] = []
    params: RuleLimitsConfig = Field(default_factory=RuleLimitsConfig)

    @model_validator(mode="wrap")
    @classmethod
    def _restore_null_type(cls, data: Any, handler: Any) -> Any:
        is_unquoted_null = isinstance(data, dict) and data.get("type", "") is None
        return handler({**data, "type": "null"} if is_unquoted_null else data)

    @model_validator(mode="after")
    def _validate_keys_for_type(self) -> Self:
        limits = self.params
        self.columns = self.columns or ([self.column] if self.column else [])
        if self.type in ("null", "uniqueness", "range", "freshness") and not self.columns:
            key = "columns" if self.type in ("null", "uniqueness") else "column"
            raise ValueError(f"a {self.type} rule needs `{key}`")
        requirements = {
            "range": ("`min_val` or `max_val` under `params`", limits.min_val or limits.max_val),
            "freshness": ("`max_age` under `params`", limits.max_age is not None),
            "sql_assertion": ("`sql`", self.sql),
            "profile_check": ("`checks`", self.checks),
        }
        if self.type in requirements and not requirements[self.type][1]:
            raise ValueError(f"a {self.type} rule needs {requirements[self.type][0]}")
        return self

    def list_labeled_rules(self, refs: tuple[str, ...]) -> Iterator[tuple[str, rules.Rule]]:
        """Yield each rule with the label that distinguishes its check.

        `refs` are the node's inputs.
        """
        columns, limits = tuple(self.columns), self.params
        column = self.column or next(iter(columns), "")
        label = "_".join([self.type or "custom", *columns])
        match self.type:
            case "null":
                yield label, rules.NotNull(columns=columns, tolerance=limits.max_null_percentage)
            case "uniqueness":
                yield label, rules.Unique(columns=columns)
            case "range":
                rule = rules.InRange(column=column, low=limits.min_val, high=limits.max_val)
                yield f"range_{column}", rule
            case "freshness" if limits.max_age is not None:
                yield f"freshness_{column}", rules.Fresh(column=column, seconds=limits.max_age)
            case "sql_assertion" if self.sql:
                yield label, rules.Assertion(sql=self.sql, refs=refs)
            case "profile_check":
                for check in self.checks:
                    name = "" if check.column == rules.WHOLE_TABLE else f"{check.column}_"
                    limit = rules.MetricLimit(
                        column=check.column, metric=check.metric, warn=check.warn, fail=check.fail
                    )
                    yield name + check.metric, limit
            case _:
                subject = "A custom rule" if self.type else "A rule with no `type`"
                hint = "Use `type: sql_assertion`, with `sql` that returns the failing rows."
                yield label, rules.Unsupported(reason=f"{subject} is not supported. {hint}")
