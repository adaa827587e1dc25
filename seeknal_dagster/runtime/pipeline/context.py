"""The `ctx` that a decorated function is called with."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import ContractError
from .llm import PipelineLLM

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection

    from ..frames import FrameReader
    from .feature_store import EntityTable


class Partition(NamedTuple):
    """The value of `ctx.partition`. `start` and `end` are None for a static partition."""

    key: str
    start: datetime | None
    end: datetime | None

    @classmethod
    def from_job(cls, job: dict[str, Any]) -> Partition | None:
        """Return the job's partition, or None if the node is not partitioned."""
        values = job["partition"]
        bounds = [values.get("partition_start"), values.get("partition_end")]
        start, end = (datetime.fromisoformat(bound) if bound else None for bound in bounds)
        return cls(values["partition"], start, end) if values else None


class PipelineState:
    """JSON values that persist between runs. They are committed atomically with the output."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value of `key`, or `default`."""
        return self._values.get(key, default)

    def set(self, key: str, value: Any) -> Any:
        """Set `key` to `value`, and return `value`."""
        self._values[key] = value
        return value

    def delete(self, key: str) -> None:
        """Remove `key` if it exists."""
        self._values.pop(key, None)

    def save(self) -> None:
        """Do nothing: the state is committed with the output, so that it is never ahead of it."""

    def to_json(self) -> str:
        """Serialize the state. Raises ContractError for a value that has no JSON form."""
        try:
            return json.dumps(self._values, default=_convert_to_json_value)
        except (TypeError, ValueError) as error:
            raise ContractError(f"ctx.state holds JSON values only: {error}") from None


def _convert_to_json_value(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it cannot store a {type(value).__name__}. Convert it, as with str().")


class PipelineContext:
    """A decorated function's access to its inputs, params, state and partition."""

    def __init__(self, job: dict[str, Any], reader: FrameReader, params: dict[str, Any]) -> None:
        self._job = job
        self._reader = reader
        self._frames: dict[tuple[str, str, str | None], Any] = {}
        self.params = params
        self.state = PipelineState(job["state"])
        self.partition = Partition.from_job(job)
        self.project_path = Path(job["root"])
        self.target_dir = Path(job["target"])
        self.config: dict[str, Any] = {}
        self.node_id: str = job["node"]["id"]
        self.node_kind: str = job["node"]["kind"]
        self.node_meta: dict[str, Any] = {**job["node"], "params": params}

    def ref(self, node_id: str, format: str = "pandas", *, dtype_backend: str | None = None) -> Any:
        """Return the input `node_id`. Repeated calls return the same object.

        Args:
            format: 'pandas', 'polars', 'arrow', or 'duckdb' for a lazy relation.
            dtype_backend: 'numpy_nullable' gives a pandas frame with nullable dtypes.
        """
        key = node_id, format, dtype_backend
        if key not in self._frames:
            self._frames[key] = self._read_input(self._find_input(node_id), format, dtype_backend)
        return self._frames[key]

    def entity(
        self, entity_name: str, as_of: Any = None, *, dtype_backend: str | None = None
    ) -> pd.DataFrame:
        """Return an entity's table, or each group's latest row per key at the time `as_of`."""
        return self._read_entity_table(entity_name, dtype_backend).select_groups(as_of or None)

    def features(
        self,
        entity_name: str,
        feature_list: Sequence[str],
        as_of: Any = None,
        spine: pd.DataFrame | None = None,
        date_col: str | None = None,
        keep_cols: Sequence[str] | None = None,
        *,
        dtype_backend: str | None = None,
    ) -> pd.DataFrame:
        """Return each 'group.column' of `feature_list` as a column `group__column`.

        Args:
            as_of: Return only each key's latest values at this time.
            spine: Return one row per row of this frame, with the values at its `date_col`.
            keep_cols: The columns of `spine` to keep, besides the keys and `date_col`.
        """
        table = self._read_entity_table(entity_name, dtype_backend)
        if spine is None:
            return table.select_features(feature_list, as_of or None)
        if date_col is None:
            raise ContractError("ctx.features needs `date_col`, the spine's column of dates.")
        return table.join_features(feature_list, spine, date_col, keep_cols)

    @property
    def llm(self) -> PipelineLLM:
        return PipelineLLM()

    def get_param(self, key: str, default: Any = None) -> Any:
        """Return the param `key`, or `default`."""
        return self.params.get(key, default)

    @cached_property
    def duckdb(self) -> DuckDBPyConnection:
        """A private connection, whose SQL can name the caller's local frames."""
        import duckdb

        connection = duckdb.connect(
            config={
                "threads": self._job["threads"],
                "memory_limit": f"{self._job['memory_bytes']}B",
                "temp_directory": f"{self._job['directory']}/spill",
                "autoinstall_known_extensions": False,
                # With a type inferred from a sample, later values of an object column are rounded.
                "pandas_analyze_sample": 1 << 40,
            }
        )
        connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        return connection

    def _find_input(self, node_id: str) -> dict[str, Any]:
        inputs: dict[str, dict[str, Any]] = self._job["inputs"]
        for candidate in (node_id, self._job["aliases"].get(node_id), f"asset:{node_id}"):
            if candidate in inputs:
                return inputs[candidate]
        raise ContractError(
            f"ctx.ref({node_id!r}) is not among the node's inputs ({', '.join(inputs) or 'none'}). "
            f"Declare it on the decorator: inputs=[{node_id!r}]."
        )

    def _read_entity_table(self, name: str, dtype_backend: str | None) -> EntityTable:
        from .feature_store import EntityTable, FeatureConverter

        converter = FeatureConverter(
            self._reader, self._find_input(f"entity.{name}"), dtype_backend
        )
        return EntityTable(name, self.ref(f"entity.{name}", "arrow"), converter)

    def _read_input(self, source: dict[str, Any], format: str, dtype_backend: str | None) -> Any:
        if dtype_backend is not None and format != "pandas":
            raise ContractError(
                f"dtype_backend={dtype_backend!r} applies only to pandas, and format is "
                f"{format!r}. Omit one of them."
            )
        if format == "duckdb":
            return self.duckdb.sql(source["sql"])
        if format == "polars":
            return self._reader.read_polars(source)
        if format == "arrow":
            return self._reader.read_arrow(source)
        if format != "pandas":
            raise ContractError(
                f"ctx.ref has no format {format!r}. Choose 'pandas', 'polars', 'arrow' or 'duckdb'."
            )
        if source["has_feature_dtypes"]:
            from .feature_store import FeatureConverter

            converter = FeatureConverter(self._reader, source, dtype_backend)
            frame = converter.convert_table(self._reader.read_table(source)[0])
        else:
            frame = self._reader.read_pandas(source, dtype_backend)
        if source["entity"]:
            from .feature_frame import FeatureFrame

            return FeatureFrame(frame, *source["entity"])
        return frame
