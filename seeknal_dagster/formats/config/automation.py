"""The `automation` and `freshness` keys of a node."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from seeknal_dagster.common.errors import DiagnosticCode, ProjectError, suggest_name
from seeknal_dagster.formats.config.field_types import (
    CaseInsensitive,
    Duration,
    Lookback,
    Text,
    TimeZone,
)
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.graph.automation import Cron, Deadline, Eager, MaxAge
from seeknal_dagster.graph.cron import get_shortest_interval, normalize_cron

CronExpression = Annotated[Text, AfterValidator(normalize_cron)]
_MIN_FRESHNESS_SECONDS = 60  # Dagster's limit
_PERIODS = ("second", "minute", "hour", "day", "week")


class CronConfig(ConfigModel):
    """A cron expression and its time zone."""

    cron: CronExpression = Field(
        description='Minute, hour, day, month and weekday, as in "0 2 * * *"'
    )
    timezone: TimeZone = "UTC"

    def to_cron(self) -> Cron:
        """Return the graph's representation of this block."""
        return Cron(self.cron, self.timezone)


class FreshnessConfig(ConfigModel):
    """The `freshness` block: a maximum age or a deadline, and a source's watermark."""

    forbids_extra_keys: ClassVar[bool] = False

    time_column: Text | None = Field(None, description="A database source's watermark")
    lookback: Lookback | None = Field(
        None, description="How far before the watermark a read starts"
    )
    deletes: Annotated[Literal["sync", "ignore"], CaseInsensitive] | None = None
    warn_after: Duration | None = None
    error_after: Duration | None = Field(None, description="The age at which the asset is late")
    cron: CronExpression | None = Field(None, description="When a new materialization is due")
    within: Duration | None = Field(
        None, description="How long before the deadline a materialization is valid"
    )
    timezone: TimeZone = "UTC"

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {"error_after": data}
        return {key: _convert_count_and_period(value) for key, value in data.items()}

    @model_validator(mode="after")
    def _require_single_policy(self) -> Self:
        if (self.cron is None) != (self.within is None):
            raise ValueError("set both `cron` and `within`, or neither")
        if self.cron and (self.warn_after or self.error_after):
            raise ValueError("set either `cron` and `within`, or `warn_after` and `error_after`")
        if self.cron and self.within and self.within > (limit := get_shortest_interval(self.cron)):
            raise ValueError(
                f"`within` ({self.within / 60:g}m) must not exceed the shortest interval between "
                f"two ticks of `cron` ({limit / 60:g}m)"
            )
        return self

    def to_policy(self) -> MaxAge | Deadline | None:
        """Return the freshness policy, or None if the block sets no age and no deadline."""
        if self.cron and self.within:
            return Deadline(
                Cron(self.cron, self.timezone), max(self.within, _MIN_FRESHNESS_SECONDS)
            )
        if not (limit := self.error_after or self.warn_after):
            return None
        limit = max(limit, _MIN_FRESHNESS_SECONDS)
        warning = max(self.warn_after or limit, _MIN_FRESHNESS_SECONDS)
        return MaxAge(limit, warning if warning < limit else None)


def read_node_automation(
    document: Document, load_context: LoadContext
) -> tuple[Eager | Cron | None, MaxAge | Deadline | None]:
    """Return the node's automation condition and freshness policy.

    An invalid one is reported and returned as None.
    """
    automation: Eager | Cron | None = None
    with load_context.diagnostics.collect_errors():
        automation = _read_condition(document, load_context)
    return automation, _read_freshness(document, load_context)


def _convert_count_and_period(value: Any) -> Any:
    """Convert `{count: 12, period: hour}` to `12h`, and return any other value unchanged."""
    count = get_ignoring_case(value, "count")
    period = str(get_ignoring_case(value, "period")).lower().removesuffix("s")
    return f"{count}{period[0]}" if count is not None and period in _PERIODS else value


def _read_condition(document: Document, load_context: LoadContext) -> Eager | Cron | None:
    value = document.get_value("automation")
    if not value:
        return None
    if isinstance(value, dict):
        return read_config(CronConfig, document, load_context.diagnostics, "automation").to_cron()
    if str(value).strip().lower() == "eager":
        return Eager()
    hint = suggest_name(str(value), ["eager"], 'Write `eager`, or `{cron: "0 2 * * *"}`.')
    raise ProjectError.at_position(
        document.get_position("automation"),
        f"`automation` cannot be {value!r}.",
        hint,
        code=DiagnosticCode.INVALID_VALUE,
    )


def _read_freshness(document: Document, load_context: LoadContext) -> MaxAge | Deadline | None:
    if not (value := document.get_value("freshness")):
        return None
    try:
        config = read_config(FreshnessConfig, document, load_context.diagnostics, "freshness")
        return config.to_policy()
    except ProjectError as error:
        # Seeknal accepts anything here, so only the keys that it lacks can cause an error.
        has_extension_keys = any(
            get_ignoring_case(value, key) is not None for key in ("cron", "lookback", "deletes")
        )
        load_context.diagnostics.diagnostics += [
            replace(diagnostic, is_warning=diagnostic.is_warning or not has_extension_keys)
            for diagnostic in error.diagnostics
        ]
        return None
