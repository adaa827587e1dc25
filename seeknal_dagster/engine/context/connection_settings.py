"""Resolve connection params. Only text from the project's files may expand a `${VARIABLE}`."""

from collections.abc import Mapping, Sequence
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.compiler.placeholders import PLACEHOLDER
from seeknal_dagster.engine.context.request import NodeRequest


def get_connection_setting(request: NodeRequest, name: str) -> Any:
    """Return the param's value for this run, or None if the node does not declare it."""
    if (declared := request.node.params.get(name)) is None:
        return None
    runtime_value = request.runtime_params.get(name, declared)
    return render_setting(request, declared, name) if runtime_value == declared else runtime_value


def render_setting(request: NodeRequest, declared: Any, name: str) -> Any:
    """Expand variables and placeholders in `declared`, recursively.

    A placeholder's value is not expanded again. `name` decides whether the result is a secret.
    """
    if isinstance(declared, Mapping):
        return {key: render_setting(request, item, str(key)) for key, item in declared.items()}
    if isinstance(declared, list | tuple):
        return [render_setting(request, item, name) for item in declared]
    if not isinstance(declared, str) or not PLACEHOLDER.search(declared):
        return request.project.expand_variables(declared, name)
    text, offset = "", 0
    for match in PLACEHOLDER.finditer(declared):
        text += request.project.expand_variables(declared[offset : match.start()])
        text += request.scope.render_text(match[0])
        offset = match.end()
    text += request.project.expand_variables(declared[offset:])
    secrets.register_secret(text, name)
    return text


def get_choice_param(request: NodeRequest, name: str, choices: Sequence[str]) -> str | None:
    """Return the param in lower case, or None if it is not set.

    Raises:
        NodeError: It is not in `choices`. Loading validates only the declared value.
    """
    if (value := request.params.get(name)) is None:
        return None
    if (choice := str(value).strip().lower()) not in choices:
        raise NodeError(f"`{name}` cannot be '{value}'. {suggest_name(choice, choices)}")
    return choice
