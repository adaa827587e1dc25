"""Resolve, redirect and send a JSON request, with an idempotency key."""

import json
import shutil
import uuid
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context.connection_settings import get_connection_setting
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.destinations.addresses import Address, get_url_address
from seeknal_dagster.engine.exports.destinations.identity import get_writer_id
from seeknal_dagster.engine.exports.destinations.redirection import (
    get_redirect_path,
    report_redirect,
)
from seeknal_dagster.graph.project import Project

_DELIVERY_COUNT_STATE_KEY = "delivery_count"
_REDIRECT_CACHE_KEY = "redirect directory"
_DEFAULT_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class HttpDestination:
    """A URL that a node posts to in the current environment."""

    settings: Mapping[str, Any]
    """The connection's `url`, `headers` and `auth`, overridden by the node's params."""
    redirect_directory: Path | None
    """The directory that receives the request bodies instead, under `--env`."""


def resolve_http_destination(request: NodeRequest) -> HttpDestination:
    """Resolve the node's URL. Under `--env`, a shared one is redirected."""

    def get_address(project: Project) -> Address:
        settings = _resolve_settings(request, project)
        return get_url_address(str(settings["url"]), settings)

    settings = _resolve_settings(request, request.project)
    if _REDIRECT_CACHE_KEY not in request.runner_cache:  # it may take a DNS query
        path = get_redirect_path(request, get_address, "post.json")
        request.runner_cache[_REDIRECT_CACHE_KEY] = path and path.parent
    return HttpDestination(settings, request.runner_cache[_REDIRECT_CACHE_KEY])


def deliver_json(
    execution: ExecutionContext,
    result: RunnerResult,
    body: Mapping[str, Any],
    *,
    index: int = 0,
    identity: Hashable = None,
) -> None:
    """Post `body` to the node's URL, or write it to the redirect directory.

    Args:
        execution: The posting node's context.
        result: Receives the state that the idempotency key is derived from.
        body: The value to serialize.
        index: The position of this post among those of the execution.
        identity: Distinguishes this post from the node's others. The default is its content.
    """
    from seeknal_dagster.connectors.http.webhooks import build_basic_auth_header, post_bytes

    request, content = execution.request, json.dumps(body, default=str).encode()
    execution.raise_if_aborted()
    destination = resolve_http_destination(request)
    if directory := destination.redirect_directory:
        if index == 0:
            shutil.rmtree(directory, ignore_errors=True)
            report_redirect(execution, result, directory)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"post_{index}.json").write_bytes(content)
        return
    settings = destination.settings
    headers, credentials = settings.get("headers") or {}, settings.get("auth") or []
    has_valid_credentials = isinstance(credentials, list) and len(credentials) in (0, 2)
    if not (isinstance(headers, dict) and has_valid_credentials):
        raise NodeError("Write `headers` as a mapping, and `auth` as [user, password].")
    headers = {str(name): str(value) for name, value in headers.items()}
    idempotency_key = _build_idempotency_key(request, result, identity or content)
    if "idempotency-key" not in map(str.lower, headers):
        headers["Idempotency-Key"] = idempotency_key
    headers |= build_basic_auth_header(*credentials) if credentials else {}
    timeout = get_positive_param(request, "timeout", _DEFAULT_TIMEOUT_SECONDS)
    post_bytes(str(settings["url"]), content, timeout, headers)


def get_positive_param(request: NodeRequest, name: str, default: float) -> float:
    """Return the param `name`, or `default`. Raise NodeError unless it is a positive number."""
    if (value := request.params.get(name)) is None:
        return default
    if isinstance(value, int | float) and value > 0:
        return value
    raise NodeError(f"`{name}` cannot be '{value}'. Use a number greater than 0.")


def _resolve_settings(request: NodeRequest, project: Project) -> dict[str, Any]:
    name = request.params.get("connection")
    overrides = {
        key: value
        for key in ("url", "headers", "auth")
        if (value := get_connection_setting(request, key))
    }
    settings = (project.get_connection(str(name)) if name else {}) | overrides
    if not settings.get("url"):
        raise NodeError("`url` is missing. Set it in `params` or in the connection.")
    secrets.register_secret(settings["url"], "webhook")
    return settings


def _build_idempotency_key(request: NodeRequest, result: RunnerResult, identity: Hashable) -> str:
    """Return a UUID that is the same in every attempt until one commits."""
    previous_state = request.previous_commit.state if request.previous_commit else {}
    delivery_count = previous_state.get(_DELIVERY_COUNT_STATE_KEY, 0) + 1
    result.state[_DELIVERY_COUNT_STATE_KEY] = delivery_count
    name = compute_digest(get_writer_id(request, result), delivery_count, identity)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))
