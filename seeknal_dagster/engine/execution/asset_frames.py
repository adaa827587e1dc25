"""Store and load frames for hand-written assets, with the conversions that Python nodes use."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.engine.workers.table_transfer import describe_table, import_result_table
from seeknal_dagster.graph.nodes import StoreName
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import CommitKey, StoredTable
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import Warehouse

if TYPE_CHECKING:
    from seeknal_dagster.runtime.frames import FrameReader

_readers_by_step: "WeakKeyDictionary[object, FrameReader]" = WeakKeyDictionary()


def get_reader(step: object | None) -> "FrameReader":
    """Return the reader that `step`'s inputs and outputs share, whichever IO managers they use."""
    from seeknal_dagster.runtime.frames import FrameReader

    return FrameReader() if step is None else _readers_by_step.setdefault(step, FrameReader())


def load_frame(
    warehouse: Warehouse,
    table: Table,
    frame_type: type | None,
    step: object | None = None,
    dtype_backend: str | None = None,
) -> Any:
    """Load `table` as `frame_type`, which defaults to a pandas frame.

    Raises:
        UsageError: `frame_type` is not a pandas, Polars or Arrow type, or the conversion fails.
    """
    from seeknal_dagster.runtime.errors import ContractError

    library = getattr(frame_type, "__module__", "").partition(".")[0] if frame_type else "pandas"
    if library not in ("pandas", "polars", "pyarrow"):
        raise UsageError(
            f"A table cannot be loaded as {frame_type}. Annotate the input as pandas.DataFrame, "
            "polars.DataFrame, polars.LazyFrame or pyarrow.Table."
        )
    reader, source = get_reader(step), describe_table(warehouse, table)
    if library == "pyarrow":
        return reader.read_arrow(source)
    if library == "pandas":
        try:
            return reader.read_pandas(source, dtype_backend)
        except ContractError as error:
            raise UsageError(str(error)) from None
    frame = reader.read_polars(source)
    return frame.lazy() if frame_type and frame_type.__name__ == "LazyFrame" else frame


def store_frame(
    warehouse: Warehouse,
    store_name: StoreName,
    commit_key: CommitKey,
    name: str,
    frame: object,
    step: object | None = None,
) -> StoredTable:
    """Commit `frame` as the table `name`, replacing its stored rows.

    Raises:
        UsageError: `frame` has an unsupported type or no columns.
    """
    from seeknal_dagster.runtime.errors import ContractError
    from seeknal_dagster.runtime.results import detect_library, write_result

    if not detect_library(frame):
        raise UsageError(
            f"A {type(frame).__name__} cannot be stored. Return a pandas or Polars frame, an Arrow "
            "table or a DuckDB relation, or give the asset another IO manager."
        )
    try:
        table = import_result_table(
            warehouse, write_result(frame, str(warehouse.scratch.create_path()), get_reader(step))
        )
    except ContractError as error:
        raise UsageError(str(error)) from None
    if table is None:
        raise UsageError("A frame with no columns cannot be stored. Name its columns.")
    store = warehouse.get_store(store_name)
    with warehouse.lock_partition(commit_key):
        builder = CommitBuilder(warehouse, store, commit_key, store.get_latest_commit(commit_key))
        builder.replace_table(name, table)
        return builder.publish_commit().tables[name]
