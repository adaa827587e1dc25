"""The classes of a feature group's `materialization=`. The loader parses it from the source."""

from __future__ import annotations

from dataclasses import dataclass

from .materialization_config import Settings


@dataclass
class OfflineConfig(Settings):
    """Seeknal's settings of an offline feature store."""

    format: str = "parquet"
    partition_by: list[str] | None = None


@dataclass
class OnlineConfig(Settings):
    """Seeknal's settings of an online feature store."""

    enabled: bool = True
    ttl_seconds: int | None = None


@dataclass
class IcebergTable(Settings):
    """Seeknal's address of an Iceberg table."""

    namespace: str
    name: str
    catalog: str = "atlas"


@dataclass
class Materialization(Settings):
    """Seeknal's storage settings of a feature group."""

    offline: OfflineConfig | None = None
    online: OnlineConfig | None = None
    table: IcebergTable | None = None
