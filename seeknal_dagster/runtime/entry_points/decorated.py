"""Call a decorated function with its `ctx`."""

from __future__ import annotations

import inspect
import json
from typing import Any

from ..child import import_node_file
from ..errors import ContractError
from ..frames import FrameReader
from ..params import resolve_params
from ..pipeline.context import PipelineContext
from ..pipeline.decorators import get_declared_params
from ..pipeline.llm import UNSUPPORTED_MESSAGE, PipelineLLM
from ..results import detect_library, write_result


def run_node(job: dict[str, Any]) -> dict[str, Any]:
    """Call the function, and return the descriptor of its output, its state and its entity."""
    function = getattr(import_node_file(job), job["function"])
    reader = FrameReader()
    context = PipelineContext(job, reader, resolve_params(job, get_declared_params(job)))
    result = function(context)
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    if PipelineLLM.was_accessed:
        raise ContractError(UNSUPPORTED_MESSAGE)
    if not detect_library(result):
        raise ContractError(_describe_invalid_result(job["function"], result))
    return {
        "output": write_result(result, job["output"], reader),
        "state": json.loads(context.state.to_json()),
        "entity": _serialize_entity(result),
    }


def _serialize_entity(result: Any) -> list[Any] | None:
    if detect_library(result) != "pandas":
        return None
    from ..pipeline.feature_frame import FeatureFrame

    if not isinstance(result, FeatureFrame):
        return None
    # The entity of an input frame is invalid once its key columns are renamed or dropped.
    names = [*result.columns, *result.index.names]
    if not all(name in names for name in (*result.join_keys, result.event_time_col)):
        return None
    return [result.entity_name, result.join_keys, result.event_time_col]


def _describe_invalid_result(function_name: str, result: object) -> str:
    type_name = type(result).__name__
    hint = {
        "NoneType": "End it with `return frame`.",
        "dict": "Wrap it: `return pd.DataFrame(data)`.",
        "list": "Wrap it: `return pd.DataFrame(rows)`.",
        "DuckDBPyConnection": "Use `ctx.duckdb.sql(...)`, or call `.df()` on it.",
    }.get(type_name, "")
    actual = "None" if result is None else f"a {type_name}"
    return (
        f"{function_name}() returned {actual}, but must return a "
        f"pandas DataFrame, a Polars frame, an Arrow table or a DuckDB relation. {hint}"
    )
