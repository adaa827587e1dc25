"""Detect partitions of one node that have the same destination."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, timedelta

from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.graph.partitions import Partition


def find_sharing_partition(
    request: NodeRequest, get_destination: Callable[[NodeRequest], object]
) -> Partition | None:
    """Return another partition for which `get_destination` gives an equal value, if any.

    Every placeholder is monotonic in time, so only adjacent partitions are compared.
    """
    if request.partition is None:
        return None
    destination = get_destination(_with_partition(request, request.partition))
    for other in _list_adjacent_partitions(request):
        if get_destination(_with_partition(request, other)) == destination:
            return other
    return None


def _with_partition(request: NodeRequest, partition: Partition) -> NodeRequest:
    return replace(request, partition=partition, runner_cache={}, resolved_inputs={})


def _list_adjacent_partitions(request: NodeRequest) -> list[Partition]:
    scheme, partition = request.node.partitions, request.partition
    if not (scheme and partition):
        return []
    if not (partition.start and partition.end):
        other = next((value for value in scheme.values if value != partition.key), None)
        return [] if other is None else [Partition(other)]
    previous = scheme.find_containing(partition.start.astimezone(UTC) - timedelta(seconds=1))
    following = scheme.find_containing(partition.end)
    return [neighbor for neighbor in (previous, following) if neighbor]
