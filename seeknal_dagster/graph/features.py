"""The entities of feature groups, and the parts of aggregations."""

from dataclasses import dataclass
from typing import NamedTuple

from seeknal_dagster.common.errors import Position
from seeknal_dagster.common.hashing import Record

EVENT_TIME = "event_time"


@dataclass(frozen=True)
class Entity:
    """The subject of a feature group's rows: its join keys and its event time column."""

    name: str
    join_keys: tuple[str, ...]
    event_time: str = EVENT_TIME

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record(
            "Entity", name=self.name, join_keys=self.join_keys, event_time=self.event_time
        )


class AggregatePart(NamedTuple):
    """A query for one key of an aggregation, used to attribute a failure to that key."""

    position: Position
    column: str
    query: str
