"""Exposures of the types `api` and `notification`."""

import html
import re
from dataclasses import replace
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.compiler.placeholders import PLACEHOLDER
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.destinations.addresses import get_url_address
from seeknal_dagster.engine.exports.destinations.identity import (
    get_writer_id,
    hash_batch_values,
    list_changed_parts,
)
from seeknal_dagster.engine.exports.destinations.pending_batches import PendingBatches
from seeknal_dagster.engine.exports.http.delivery import (
    deliver_json,
    get_positive_param,
    resolve_http_destination,
)
from seeknal_dagster.engine.exports.http.payloads import build_envelope, iter_record_batches
from seeknal_dagster.storage.tables import Table

MAX_ROWS_PER_POST = 100_000
MAX_NOTIFICATION_ROWS = 100

_POSTED_BATCH_STATE_KEY = "posted_batch"
_ENDPOINT_PARAMS = ("connection", "url", "auth", "timeout", "batch_size")
_BATCH_PARTS = (
    fingerprint_parts.INPUT_DATA,
    fingerprint_parts.DESTINATION,
    fingerprint_parts.PARAMETERS,
    fingerprint_parts.REDIRECTION,
)


def post_rows(execution: ExecutionContext, result: RunnerResult, table: Table) -> None:
    """Post `table` in requests of `batch_size` rows, unless the previous run posted those rows."""
    request = execution.request
    batch_size = int(get_positive_param(request, "batch_size", table.row_count))
    if (row_count := min(batch_size, table.row_count)) > MAX_ROWS_PER_POST:
        raise NodeError(
            f"{row_count:,} rows exceed the limit of {MAX_ROWS_PER_POST:,} for one request. "
            "Split them with `batch_size: 10000` under `params:`."
        )
    destination = resolve_http_destination(request)
    if destination.redirect_directory:
        _post_batches(execution, result, table, batch_size)
        return
    batch_id = compute_digest(
        request.warehouse.hash_rows(table),
        table.columns,
        hash_batch_values(execution, _ENDPOINT_PARAMS),
        _describe_endpoint(destination.settings["url"]),
    )
    pending = PendingBatches(execution, get_writer_id(request, result))
    is_posted = _is_posted(execution, result, batch_id)
    if is_posted and not (execution.node.allow_duplicates or pending.list_files()):
        execution.log.write_output("These rows were already posted, so nothing is sent.\n")
        result.metadata["rows delivered"] = 0
    else:
        # The first attempt's file is posted: a recomputed input may have another row order.
        table = replace(table, files=(pending.save_batch(batch_id, table),))
        _post_batches(execution, result, table, batch_size, batch_id)
    result.state[_POSTED_BATCH_STATE_KEY] = batch_id


def post_notification(
    execution: ExecutionContext, result: RunnerResult, table: Table | None
) -> None:
    """Post the node's `message` and `payload`, with the first rows of `table`."""
    request, fields = execution.request, dict[str, Any]()
    if table:
        fields["data"] = next(iter_record_batches(execution, table, MAX_NOTIFICATION_ROWS))
    if message := request.params.get("message"):
        fields["message"] = message
    masked_fields: Any = secrets.mask_data(fields)  # people read these, as they do a preview
    body = {**build_envelope(request, table), **masked_fields, **request.params.get("payload", {})}
    deliver_json(execution, result, body)


def post_slack_message(execution: ExecutionContext, result: RunnerResult) -> None:
    """Post the node's `message` in the format of a Slack webhook."""

    def render_placeholder(match: re.Match[str]) -> str:
        # Slack would interpret <!channel> in a run-time value as a mention.
        return html.escape(execution.request.scope.render_text(match[0]), quote=False)

    template = execution.node.params.get("message") or f"{execution.node.id} has run."
    text = PLACEHOLDER.sub(render_placeholder, template)
    deliver_json(execution, result, {"text": secrets.mask_secrets(text)})


def _describe_endpoint(url: str) -> object:
    """Return `url` without its credentials and secret query parameters, which may be rotated."""
    address = get_url_address(url, {})
    if not isinstance(address.resource, tuple):
        return url
    path, query = address.resource
    public_query = [(name, value) for name, value in query if not secrets.is_secret_name(name)]
    return address.host, address.port, path, public_query


def _is_posted(execution: ExecutionContext, result: RunnerResult, batch_id: str) -> bool:
    if _POSTED_BATCH_STATE_KEY in result.state or execution.request.previous_commit is None:
        return result.state.get(_POSTED_BATCH_STATE_KEY) == batch_id
    # A commit of an earlier release has only its fingerprint.
    return list_changed_parts(execution).isdisjoint(_BATCH_PARTS)


def _post_batches(
    execution: ExecutionContext,
    result: RunnerResult,
    table: Table,
    batch_size: int,
    batch_id: str = "",
) -> None:
    for index, records in enumerate(iter_record_batches(execution, table, batch_size)):
        offset = index * batch_size
        body = {**build_envelope(execution.request, table), "offset": offset, "data": records}
        identity = batch_id, offset, len(records)
        try:
            deliver_json(execution, result, body, index=index, identity=identity)
        except NodeError as error:
            execution.raise_if_aborted()
            if index == 0:
                raise
            raise NodeError(
                f"{error} The first {offset:,} rows were accepted. A rerun sends them again, "
                "with the same Idempotency-Key."
            ) from None
