"""Compare a new batch of rows, and what it was computed from, with the latest batch."""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.storage.commits import BatchOrigin
from seeknal_dagster.storage.row_sets import align_tables, count_shared_rows
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import Warehouse

# Names of the parts of a runner's fingerprint inputs that hold params, code and source data.
_PARAMETER_PARTS = (
    fingerprint_parts.FUNCTION_PARAMS,
    fingerprint_parts.SCRIPT_PARAMS,
    fingerprint_parts.OPTIONS,
    fingerprint_parts.PARAMETER_VALUES,
)
_CODE_PARTS = (fingerprint_parts.PACKAGES, fingerprint_parts.LOCAL_PACKAGE)
_SOURCE_PARTS = (fingerprint_parts.SOURCE_FILE, fingerprint_parts.SNAPSHOT)


class BatchRelation(Enum):
    """How the rows of a new batch compare with those of the latest batch."""

    SAME = auto()
    """The same rows, in any order."""
    SUPERSET = auto()
    """All rows of a non-empty latest batch, plus more rows or more columns."""
    OTHER = auto()


def compare_batches(warehouse: Warehouse, latest: Table, new: Table) -> BatchRelation:
    """Compare rows by value, regardless of row order, column order and column types."""
    if not latest.row_count:
        return BatchRelation.OTHER if new.row_count else BatchRelation.SAME
    if new.row_count < latest.row_count or not all(map(new.find_column, latest.column_names)):
        return BatchRelation.OTHER
    has_same_shape = (new.row_count, len(new.columns)) == (latest.row_count, len(latest.columns))
    if has_same_shape and new.content_version == latest.content_version:
        return BatchRelation.SAME
    with warehouse.open_cursor() as cursor:
        aligned = align_tables(cursor, latest, new, is_checked=False)
        if count_shared_rows(cursor, aligned, latest.column_names) < latest.row_count:
            return BatchRelation.OTHER
    return BatchRelation.SAME if has_same_shape else BatchRelation.SUPERSET


def hash_batch_parameters(execution: ExecutionContext) -> str:
    """Return a hash of the node's dates and params, without secrets, `run_id` and the clock."""
    origin = _describe_values(*_evaluate_runner(execution))
    return compute_digest(sorted(_merge_values(origin).items()))


def has_same_values(latest: BatchOrigin, new: BatchOrigin, is_edited: bool) -> bool:
    """Return whether two batches have the same dates and params.

    An edit may add or remove a placeholder, so after one only the shared names are compared.
    """
    old_values, new_values = _merge_values(latest), _merge_values(new)
    if not is_edited:
        return old_values == new_values
    return all(
        old_values[name] == new_values[name] for name in old_values.keys() & new_values.keys()
    )


def has_same_inputs(latest: BatchOrigin, new: BatchOrigin, is_edited: bool) -> bool:
    """Return whether `new` is computed from all that `latest` was, so that it may replace it."""
    if not new.inputs or latest.inputs != new.inputs:
        return False
    added_names = new.runtime_values.keys() - latest.runtime_values.keys()
    if added_names and not (is_edited and added_names.isdisjoint(latest.declared_values)):
        return False
    return latest.runtime_values.items() <= new.runtime_values.items()


def describe_origin(execution: ExecutionContext) -> BatchOrigin:
    """Hash what the batch is computed from. Call it first: a source file may change afterwards."""
    request, fingerprint_inputs = _evaluate_runner(execution)
    origin = _describe_values(request, fingerprint_inputs)
    if execution.node.mode != "append" or execution.node.keys:
        return origin
    origin = replace(origin, is_separate_part=True)
    # A query with no input holds its data in its code, so an edit is a new batch.
    has_input = execution.node.inputs or any(map(fingerprint_inputs.parts.get, _SOURCE_PARTS))
    is_pure = not fingerprint_inputs.impurity and request.volatile_placeholders.isdisjoint(
        request.scope.used_values
    )
    if not (has_input and is_pure):
        return origin
    ignored = (*_PARAMETER_PARTS, *_CODE_PARTS)
    parts = sorted(
        (name, compute_digest(part))
        for name, part in fingerprint_inputs.parts.items()
        if name not in ignored
    )
    inputs = sorted((edge.ref, _hash_input(execution, edge)) for edge in execution.node.inputs)
    # Another secret may select other rows, which must not replace those of the latest batch.
    values = sorted(_get_runtime_values(request, fingerprint_inputs).items())
    secret_values = [(name, value) for name, value in values if _has_secret(name, value)]
    return replace(origin, inputs=compute_digest(inputs, parts, secret_values))


def _merge_values(origin: BatchOrigin) -> dict[str, str]:
    return {**origin.declared_values, **origin.runtime_values}


def _evaluate_runner(execution: ExecutionContext) -> tuple[NodeRequest, FingerprintInputs]:
    """Use a new scope, so that the placeholders in targets do not count as the batch's."""
    request = replace(execution.request, runner_cache={})
    return request, execution.get_runner_inputs(request)


def _describe_values(request: NodeRequest, fingerprint_inputs: FingerprintInputs) -> BatchOrigin:
    declared, runtime = request.node.params, _get_runtime_values(request, fingerprint_inputs)
    return BatchOrigin(declared_values=_hash_values(declared), runtime_values=_hash_values(runtime))


def _get_runtime_values(
    request: NodeRequest, fingerprint_inputs: FingerprintInputs
) -> dict[str, Any]:
    declared, names = request.node.params, {*request.params}
    for part in filter(None, map(fingerprint_inputs.parts.get, _PARAMETER_PARTS)):
        names.update(dict(part))  # type: ignore[call-overload]
    values = {
        name: request.runtime_params[name] for name in names if name in request.runtime_params
    } | request.scope.used_values
    excluded = request.volatile_placeholders | request.project.common.keys()
    return {
        name: value
        for name, value in values.items()
        if name not in excluded and not (name in declared and value == declared[name])
    }


def _hash_values(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: compute_digest(value) for name, value in _remove_secrets(values).items()}


def _remove_secrets(value: Any) -> Any:
    """A rotated credential must not make a new batch."""
    if isinstance(value, Mapping):
        return {
            name: _remove_secrets(value[name])
            for name in sorted(value, key=str)
            if not secrets.is_secret_name(str(name).removeprefix("env:"))
        }
    if isinstance(value, list | tuple):
        return list(map(_remove_secrets, value))
    if not isinstance(value, str):
        return value
    masked = secrets.mask_secrets(value)
    return masked if masked == secrets.MASK or "://" in value or "=" in value else value


def _has_secret(name: str, value: Any) -> bool:
    comparable = list(value) if isinstance(value, tuple) else value
    return bool(_remove_secrets({name: value}) != {name: comparable})


def _hash_input(execution: ExecutionContext, edge: Input) -> str:
    """Data versions depend on row order and on other partitions' rows, so hash the slice."""
    if execution.inputs.has_table(edge):
        return execution.request.warehouse.hash_rows(execution.read_input(edge))
    return compute_digest(execution.request.resolve_input(edge).data_versions)
