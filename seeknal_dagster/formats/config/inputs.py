"""The `inputs` and `depends_on` keys of a node."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from seeknal_dagster.formats.config.field_types import Text
from seeknal_dagster.formats.config.models import ConfigModel

_REF_CALL = re.compile(r"""\s*(?:ref\(\s*['"](.*)['"]\s*\)|ref:\s*(.*?))\s*""")


def normalize_ref(text: str) -> str:
    """Return the node id in `text`: `ref('source.a')` and `ref:source.a` both yield `source.a`."""
    match = _REF_CALL.fullmatch(text)
    return (match[1] or match[2] or "") if match else text.strip()


def _validate_window(window: Any) -> Any:
    is_pair = isinstance(window, list | tuple) and len(window) == 2
    if window is not None and not (is_pair and all(type(offset) is int for offset in window)):
        raise ValueError("write the first and last offset, such as [-6, 0] for seven partitions")
    if window and window[0] > window[1]:
        raise ValueError(f"write the earlier offset first: [{window[1]}, {window[0]}]")
    return window


class InputConfig(ConfigModel):
    """One entry of `inputs` or `depends_on`."""

    forbids_extra_keys: ClassVar[bool] = False
    ref: Text | None = None
    asset: Text | None = Field(
        None, description="A hand-written Dagster asset, as in sales/targets"
    )
    alias: Text | None = None
    window: Annotated[tuple[int, int] | None, BeforeValidator(_validate_window)] = Field(
        None, description="The first and last partition to read, relative to the node's own"
    )

    @classmethod
    def get_key_hint(cls, key: str) -> str | None:
        """Return a hint for every unknown key except the purely descriptive ones."""
        if key.lower() in ("name", "description", "type", "kind"):
            return None
        return (
            "An input takes `ref` or `asset`, `alias` and `window`. `partitions` selects its rows."
        )

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return {"ref": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _require_ref_or_asset(self) -> Self:
        if (self.ref is None) == (self.asset is None):
            raise ValueError("write either `ref: kind.name` or `asset: key/path`")
        return self


def _normalize_inputs(inputs: Any) -> Any:
    if isinstance(inputs, dict) and not inputs.keys() & {"ref", "asset"}:
        return [
            {"alias": alias, **(ref if isinstance(ref, dict) else {"ref": ref})}
            for alias, ref in inputs.items()
        ]
    return inputs if isinstance(inputs, list | tuple) else [inputs]


InputList = Annotated[
    list[InputConfig],
    BeforeValidator(
        _normalize_inputs, json_schema_input_type=list[InputConfig | str] | dict[str, str]
    ),
]
