"""The base class of the config models, which define the keys of the YAML files."""

from functools import cache
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator


class ConfigModel(BaseModel):
    """A config block. Keys are case-insensitive, and a null value is the same as an absent key."""

    # Built on first use, because a project uses few of the models.
    model_config = ConfigDict(extra="allow", defer_build=True, use_attribute_docstrings=False)

    forbids_extra_keys: ClassVar[bool] = True
    """If false, as for Seeknal's blocks, an unknown key is at most a warning."""
    ignored_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def is_foreign_value(cls, key: str, value: Any) -> bool:
        """Return whether the invalid `value` of `key` is intended for another tool.

        Such a value is ignored with a warning.
        """
        return False

    @classmethod
    def get_key_hint(cls, key: str) -> str | None:
        """Return the replacement for the unknown `key` if it must not be ignored silently."""
        return None

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known_keys = get_known_keys(cls)
        normalized: dict[str, Any] = {}
        for key, value in data.items():
            name = known_keys.get(str(key).lower(), str(key))
            if name in normalized:
                raise ValueError(f"`{name}` is set twice, in different letter case")
            if value is not None:
                normalized[name] = value
        return normalized


@cache
def get_known_keys(config_class: type[ConfigModel]) -> dict[str, str]:
    """Return the YAML keys of `config_class`, indexed by their lowercase form."""
    keys = [field.alias or name for name, field in config_class.model_fields.items()]
    return {key.lower(): key for key in keys}
