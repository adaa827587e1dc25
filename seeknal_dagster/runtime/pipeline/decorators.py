"""The decorators at run time. The loader has already parsed their arguments from the source."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# Any other keyword is a param.
_COMMON_SETTINGS = ("inputs", "tags", "materialization")

_registry: dict[str, dict[str, Any]] = {}


def _create_node_decorator(
    kind: str, *settings: str
) -> Callable[..., Callable[[Function], Function]]:
    def create_decorator(
        name: str | None = None, *_: Any, **keywords: Any
    ) -> Callable[[Function], Function]:
        def register_function(function: Function) -> Function:
            node_name = name or function.__name__
            params = dict(keywords)
            node = {key: params.pop(key, None) for key in (*_COMMON_SETTINGS, *settings)}
            node_id = f"{kind}.{node_name}"
            node.update(id=node_id, kind=kind, name=node_name, func=function, params=params)
            _registry[node_id] = node
            return function

        return register_function

    return create_decorator


source = _create_node_decorator("source", "source", "table", "columns")
transform = _create_node_decorator("transform", "sql")
feature_group = _create_node_decorator("feature_group", "entity", "features")
second_order_aggregation = _create_node_decorator(
    "second_order_aggregation", "id_col", "feature_date_col", "application_date_col", "features"
)


def materialize(*_: Any, **__: Any) -> Callable[[Function], Function]:
    """Return a decorator that does nothing, since the loader reads the targets from the source."""
    return lambda function: function


def get_registered_nodes() -> dict[str, dict[str, Any]]:
    """Return the nodes that have been decorated in this process, by id."""
    return dict(_registry)


def clear_registry() -> None:
    """Remove all registered nodes."""
    _registry.clear()


def get_declared_params(job: dict[str, Any]) -> dict[str, Any]:
    """Return the evaluated params in the decorator of the job's node."""
    return dict(_registry.get(job["node"]["id"], {}).get("params", {}))
