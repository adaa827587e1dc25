"""Hash the rows that one partition reads: whole tables by version, and slices by content."""

from dataclasses import replace

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.fingerprints import InputRows
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.resolved_inputs import (
    ResolvedInput,
    Slicing,
    list_window_partitions,
)
from seeknal_dagster.engine.context.slice_digests import (
    describe_unassigned_rows,
    load_indexes,
    sum_slices,
)
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.storage.slice_indexes import SliceIndex


def hash_inputs(request: NodeRequest) -> tuple[str, InputRows | None]:
    """Return the hash of the request's inputs, and `Fingerprint.inputs`."""
    node, previous = request.node, request.previous_commit
    # The rows of an unpartitioned node change with each batch, which is no reason for another.
    edges = node.edges if node.partitions else node.upstream_edges
    inputs = [request.resolve_input(edge) for edge in edges]
    if not node.partitions or (previous and previous.input_state.has_rows is None):
        # A commit without slice hashes is current until one of its input tables changes.
        digest = compute_digest([upstream.data_versions for upstream in inputs])
        stored_digest = previous and previous.fingerprint.get(fingerprint_parts.INPUT_DATA)
        if not node.partitions or digest == stored_digest:
            return digest, None
    versions: list[object] = []
    has_rows, empty_slices, has_own_rows = {}, [], False
    for edge, upstream in zip(edges, inputs, strict=True):
        tables = [
            c.tables[upstream.table] for _, c in upstream.commits if upstream.table in c.tables
        ]
        is_populated = any(table.row_count for table in tables)
        is_partitioned = any(commit_key.scheme for commit_key, _ in upstream.commits)
        if upstream.slicing is Slicing.SHARED:
            schema_digest, indexes = _load_input_indexes(request, edge, upstream)
            keys = (each.key for each in list_window_partitions(node, request.partition, edge))
            row_count, row_hash = sum_slices(indexes, keys)
            versions.append(f"{schema_digest} {row_count} {row_hash}")
            if not row_count and (is_populated or not is_partitioned):
                empty_slices.append(edge.key)
            is_populated = row_count > 0
        elif upstream.slicing is Slicing.EMPTY:
            versions.append([table.columns for table in tables])
            is_populated = False
        else:
            versions.append(upstream.data_versions)
        has_rows[edge.key] = is_populated
        has_own_rows |= is_populated and (is_partitioned or upstream.slicing is Slicing.SHARED)
    return compute_digest(versions), InputRows(has_rows, empty_slices, has_own_rows)


def list_unassigned_input_rows(request: NodeRequest) -> list[str]:
    """Describe the rows of the node's sliced inputs that are in none of its partitions."""
    scheme, messages = request.node.partitions, []
    for edge in {edge.ref: edge for edge in request.node.inputs}.values():
        upstream = request.resolve_input(edge)
        if scheme and upstream.slicing is Slicing.SHARED:
            if output := request.project.graph.outputs.get(edge.ref):
                upstream = replace(upstream, commits=request.cache.list_commits(output.node, None))
            _, indexes = _load_input_indexes(request, edge, upstream)
            messages += describe_unassigned_rows(indexes, scheme, edge.ref)
    return messages


def _load_input_indexes(
    request: NodeRequest, edge: Input, upstream: ResolvedInput
) -> tuple[str, list[SliceIndex]]:
    """Return a hash of the input's columns, and the index of each of its parts."""
    scheme, name = request.node.partitions, upstream.table
    assert scheme

    def load_all() -> tuple[str, list[SliceIndex]]:
        stored = [(key, commit) for key, commit in upstream.commits if name in commit.tables]
        schemas = list(dict.fromkeys(commit.tables[name].columns for _, commit in stored))
        return compute_digest(schemas), [
            index
            for each in stored
            for index in load_indexes(request.warehouse, upstream.store, each, name, scheme)
        ]

    keys = tuple(commit_key for commit_key, _ in upstream.commits)
    return request.cache.get_or_compute(("indexes", request.node.id, edge.ref, keys), load_all)
