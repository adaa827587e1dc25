"""A feature group's rows, with point-in-time lookups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..errors import ContractError
from .point_in_time import EventHistory, combine_with_spine, take_rows


class FeatureFrame(pd.DataFrame):
    """A DataFrame with its entity's name, join keys and event time column."""

    _metadata = ["entity_name", "join_keys", "event_time_col"]

    def __init__(
        self, df: Any, entity_name: str, join_keys: Sequence[str], event_time_col: str
    ) -> None:
        super().__init__(df)  # type: ignore[call-arg]
        self.entity_name = entity_name
        self.join_keys = [join_keys] if isinstance(join_keys, str) else list(join_keys)
        self.event_time_col = event_time_col
        if not self.join_keys:
            raise ContractError("A FeatureFrame needs at least one of `join_keys`.")

    def to_df(self) -> pd.DataFrame:
        """Return the rows as a plain DataFrame."""
        return pd.DataFrame(self)

    def copy(self, deep: bool = True) -> FeatureFrame:  # type: ignore[misc]
        """Return a copy that keeps the entity."""
        frame = self.to_df().copy(deep)
        return FeatureFrame(frame, self.entity_name, self.join_keys, self.event_time_col)

    def as_of(self, timestamp: Any) -> pd.DataFrame:
        """Return each key's latest row whose event time is at or before `timestamp`."""
        history, frame = self._build_history()
        (rows,) = history.find_rows_as_of(timestamp)
        return frame.iloc[rows].reset_index(drop=True)

    def pit_join(
        self, spine: pd.DataFrame, date_col: str, keep_cols: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Left-join each row of `spine`, in order, to its key's latest row at its `date_col`.

        `keep_cols` selects the columns of `spine` to keep, besides the keys and `date_col`.
        """
        history, frame = self._build_history()
        (rows,) = history.find_rows_for_spine(spine, date_col, [None])
        features = {
            name: take_rows(values, rows)
            for name, values in frame.items()
            if name not in spine.columns
        }
        kept_columns = [*keep_cols, *self.join_keys] if keep_cols else None
        return combine_with_spine(spine, date_col, kept_columns, features)

    def _build_history(self) -> tuple[EventHistory, pd.DataFrame]:
        subject = f"The feature group of {self.entity_name}"
        history = EventHistory(self, self.join_keys, self.event_time_col, subject)
        frame = self.to_df().copy(deep=False)
        frame[history.times.name] = history.times.array
        return history, frame
