"""The `retention` key of a project or a node."""

from pydantic import Field

from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.graph.retention import Retention

# Each commit lists the versions that it retains.
_MAX_COUNT = 1000


class RetentionConfig(ConfigModel):
    """The `retention` block."""

    versions: int | None = Field(
        None, ge=1, le=_MAX_COUNT, description="How many of the newest versions to keep"
    )
    days: int | None = Field(
        None, ge=0, le=_MAX_COUNT, description="For how many days to keep each day's last version"
    )

    def to_retention(self, default: Retention) -> Retention:
        """Return the setting, with the values of `default` for omitted keys."""
        return Retention(
            version_count=self.versions or default.version_count,
            day_count=default.day_count if self.days is None else self.days,
        )
