"""Encodes a decorator's params as JSON, for placeholders, the launchpad and fingerprints.

The worker takes each original object from the decorator itself, so the JSON may omit a param.
"""

from datetime import date
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from seeknal_dagster.formats.config.key_hints import find_misspelling
from seeknal_dagster.formats.config.models import ConfigModel, get_known_keys
from seeknal_dagster.formats.python.constants import UNKNOWN_ITEM, UnknownValueError


@lru_cache(maxsize=1024)
def get_setting_hint(name: str, config_class: type[ConfigModel]) -> str | None:
    """Return a hint if the keyword `name` resembles a key of `config_class`."""
    settings = set(get_known_keys(config_class).values()) - {"kind"}
    if name in settings:
        return None
    match = find_misspelling(name, sorted(settings), 0.85)
    return config_class.get_key_hint(name) or (match and f"Did you mean `{match}`?")


def is_known(value: object) -> bool:
    """Return whether `value` contains no `UNKNOWN_ITEM`."""
    if isinstance(value, dict | list):
        return all(map(is_known, value.values() if isinstance(value, dict) else value))
    return value is not UNKNOWN_ITEM


def encode_param(value: object) -> Any:
    """Return `value` as JSON data.

    Raise UnknownValueError if it has no JSON form and no placeholder to render.
    """
    return _encode_value(value, is_lossy="{{" in repr(value))


def _encode_value(value: object, is_lossy: bool) -> Any:
    if isinstance(value, dict):
        if not is_lossy and not all(isinstance(key, str) for key in value):
            raise UnknownValueError
        return {
            key if isinstance(key, str) else repr(key): _encode_value(item, is_lossy)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_encode_value(item, is_lossy) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, date):
        return value.isoformat()
    if is_lossy:
        return str(value) if isinstance(value, PurePath) else None
    raise UnknownValueError


def encode_source_param(value: object, root: PurePath) -> Any:
    """Return `value` as JSON data, with paths relative to `root`.

    Raises:
        UnknownValueError: If `value` has no JSON form. A source's file never runs, so there is no
            other way to obtain the value.
    """
    if isinstance(value, dict):
        return {key: encode_source_param(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [encode_source_param(item, root) for item in value]
    if isinstance(value, PurePath):
        return str(value).removeprefix(f"{root}/")
    return _encode_value(value, is_lossy=False)
