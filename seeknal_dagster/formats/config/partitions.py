"""The `partitions` key of a node."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from seeknal_dagster.formats.config.field_types import (
    CaseInsensitive,
    IsoTime,
    Text,
    TextList,
    TimeZone,
)
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.graph.partitions import Partitions, PartitionType


class PartitionsConfig(ConfigModel):
    """The `partitions` block."""

    type: Annotated[PartitionType, CaseInsensitive]
    start: IsoTime | None = None
    end: IsoTime | None = None
    timezone: TimeZone = "UTC"
    values: TextList = Field([], description="The keys of static partitions")
    column: Text | None = Field(None, description="The column that determines each row's partition")
    keep: int | None = Field(None, ge=1, description="How many of the newest partitions to keep")
    lookback: int | None = Field(
        None, ge=0, description="How many partitions before the newest are kept up to date"
    )
    end_offset: int = Field(0, ge=0, le=1000, description="1 adds the window that is still open")

    @model_validator(mode="after")
    def _validate_keys_for_type(self) -> Self:
        if self.type != "static" and (self.start is None or self.values):
            raise ValueError(f"{self.type} partitions need `start`, and take no `values`")
        if self.start and self.start.year < 1900:
            raise ValueError("`start` must be in 1900 or later")
        has_time_keys = self.start or self.end or self.keep or self.end_offset
        if self.type == "static" and (
            not self.values or has_time_keys or self.lookback is not None
        ):
            raise ValueError(
                "static partitions need `values`, and take no `start`, `end`, `keep`, `lookback` "
                "or `end_offset`"
            )
        if len(set(self.values)) < len(self.values):
            raise ValueError("list each of the `values` once")
        if any(not key or re.search(r"\.\.\.|[\x00-\x1f]", key) for key in self.values):
            raise ValueError("a key cannot be empty, or contain `...` or a control character")
        return self

    def to_partitions(self) -> Partitions:
        """Return the graph's representation of this block."""
        return Partitions(
            self.type,
            self.start,
            self.end,
            self.timezone,
            tuple(self.values),
            self.column,
            self.keep,
            self.lookback,
            self.end_offset,
        )
