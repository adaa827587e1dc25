"""Imports of the client libraries that the package's extras install."""

from importlib import import_module
from typing import Any

from seeknal_dagster.common.errors import NodeError


def import_optional_module(name: str, extra: str) -> Any:
    """Import the module `name`, or raise a NodeError that names the `extra` to install."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise NodeError(
            f"The package {error.name} is not installed. It comes with the extra `{extra}`: "
            f"pip install 'seeknal-dagster[{extra}]'."
        ) from None
