"""Decide whether a promotion can take over a fork's result instead of computing the node."""

from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.planning.partition_plans import find_input_among
from seeknal_dagster.engine.planning.selection import LATEST
from seeknal_dagster.storage.commits import Commit
from seeknal_dagster.storage.warehouse import Warehouse


def find_adoptable_commit(request: NodeRequest, fingerprint: Fingerprint) -> Commit | None:
    """Return the promoted environment's commit, if computing the node here would give the same."""
    node, env = request.node, request.options.promoted_env
    has_effect = node.task.is_export or ((script := node.task.as_script) and script.notify_url)
    # With `cache: true`, the fingerprint does not show which database a source has read.
    is_unverified = fingerprint.impurity or (node.cache and node.task.is_source)
    if not env or has_effect or is_unverified:
        return None
    store = request.warehouse.get_node_store(node, env)
    commit = store.get_latest_commit(request.commit_key)
    if commit is None or commit.not_reusable or not store.is_intact(request.commit_key, commit):
        return None
    if commit.input_state.is_retained:  # its rows are not those of its fingerprint
        return None
    names = {*commit.fingerprint, *fingerprint.parts} - fingerprint_parts.ENVIRONMENT_PARTS
    if any(commit.fingerprint.get(name) != fingerprint.parts.get(name) for name in names):
        return None
    # Otherwise it would drop rows that were added here since, or bring in the fork's own batches.
    previous = request.previous_commit
    if commit.extends_base and commit.base_digest != (
        previous.successor_digest if previous else ""
    ):
        return None
    if node.checks:
        from seeknal_dagster.engine.checks.evaluation import have_checks_expired

        if have_checks_expired(commit.state, request.clock):
            return None
    return commit


def list_promoted_partitions(warehouse: Warehouse, env: str) -> dict[str, set[str]]:
    """Return the keys that a promotion of `env` covers, for the nodes that `env` stores.

    These are the ones that `env` computed, the stored ones that read them, and the newest. Any
    other would be rewritten from today's inputs, although no one asked for that.
    """
    graph = warehouse.project.graph
    promoted: dict[str, set[str]] = {}
    affected: dict[str, set[str]] = {}
    for node in graph:
        if not ((scheme := node.partitions) and (stored := warehouse.list_commits(node, env=env))):
            continue
        keys = affected[node.id] = set()
        for commit_key, commit in stored:
            partition = scheme.get_partition(commit_key.partition)
            request = NodeRequest(warehouse, node, RunOptions(), partition)
            if not commit.is_inherited or find_input_among(request, affected):
                keys.add(partition.key)
        newest = {partition.key for partition in LATEST.select_partitions(scheme)}
        promoted[node.id] = keys | newest.intersection(key.partition for key, _ in stored)
    return promoted
