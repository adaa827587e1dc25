"""The class of a node's `materialization=`. The loader parses it from the source."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from typing import Any


@dataclass
class Settings:
    """The base of Seeknal's settings classes."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are not None."""
        return asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})


@dataclass
class MaterializationConfig(Settings):
    """Seeknal's settings of a node's target table."""

    enabled: bool | None = None
    table: str | None = None
    mode: str | None = None
    create_table: bool | None = None
    unique_keys: list[str] | None = None
    partition_by: list[str] | None = None
    max_batch_bytes: int | None = None
    when_matched_update_if: str | None = None
    compare_columns: list[str] | None = None
    when_not_matched: str | None = None

    @classmethod
    def from_dict(cls, config: dict[str, Any]) -> MaterializationConfig:
        """Create the settings from `config`, ignoring unknown keys."""
        return cls(**{field.name: config.get(field.name) for field in fields(cls)})
