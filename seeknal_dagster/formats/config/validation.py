"""Validates a document against a config model, and converts pydantic's errors to diagnostics."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from seeknal_dagster.common.errors import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticCollector,
    ProjectError,
    suggest_name,
)
from seeknal_dagster.formats.config.key_hints import find_misspelling
from seeknal_dagster.formats.config.models import ConfigModel, get_known_keys
from seeknal_dagster.formats.syntax.documents import (
    Document,
    KeyPath,
    format_key_path,
    get_ignoring_case,
)

ConfigT = TypeVar("ConfigT", bound=ConfigModel)


def read_config(
    config_class: type[ConfigT],
    document: Document,
    diagnostics: DiagnosticCollector,
    *path: str | int,
) -> ConfigT:
    """Validate the part of `document` at `path`, or the whole document, as `config_class`.

    Unknown keys and ignored values are added to `diagnostics`.

    Raises:
        ProjectError: With every validation error.
    """
    data = document.get_value(*path)
    try:
        result = config_class.model_validate(data)
    except ValidationError as error:
        if _remove_foreign_values(config_class, error, data, document, diagnostics, path):
            return read_config(config_class, document, diagnostics, *path)
        errors_by_path = {
            _get_key_path(d["loc"], data): _build_diagnostic(d, document, data, path)
            for d in error.errors()
        }
        unknown_keys = _find_unknown_keys(
            config_class, data if isinstance(data, dict) else {}, document, path
        )
        raise ProjectError([*errors_by_path.values(), *unknown_keys]) from None
    diagnostics.diagnostics.extend(_find_nested_unknown_keys(result, document, path))
    return result


def _remove_foreign_values(
    config_class: type[ConfigModel],
    error: ValidationError,
    data: Any,
    document: Document,
    diagnostics: DiagnosticCollector,
    path: KeyPath,
) -> bool:
    """Delete the invalid values intended for another tool, and return whether any existed."""
    invalid_keys = {str(details["loc"][0]).lower() for details in error.errors() if details["loc"]}
    keys = (
        [key for key in data if str(key).lower() in invalid_keys] if isinstance(data, dict) else []
    )
    foreign_keys = [key for key in keys if config_class.is_foreign_value(key.lower(), data[key])]
    for key in foreign_keys:
        del data[key]
        details = next(d for d in error.errors() if d["loc"] and d["loc"][0] == key.lower())
        hint = _build_diagnostic(details, document, {}, path).hint
        diagnostics.add_warning(
            document.get_position(*path, key),
            f"`{key}` is not valid, so it is ignored.",
            hint,
            code=DiagnosticCode.IGNORED_SETTING,
        )
    return bool(foreign_keys)


def _get_key_path(location: KeyPath, data: Any) -> KeyPath:
    """Return pydantic's `location` without the names that it generates for union members."""
    path: list[str | int] = []
    for part in location:
        if isinstance(part, int) and isinstance(data, list) and part < len(data):
            data = data[part]
        elif isinstance(part, str) and get_ignoring_case(data, part) is not None:
            data = get_ignoring_case(data, part)
        elif part != location[-1] or not isinstance(data, dict) or not str(part).isidentifier():
            continue
        path.append(part)
    return tuple(path)


def _build_diagnostic(
    details: ErrorDetails, document: Document, data: Any, base: KeyPath
) -> Diagnostic:
    path = (*base, *_get_key_path(details["loc"], data))
    key = format_key_path(path)
    position, value = document.get_position(*path), details["input"]
    if details["type"] == "missing":
        return Diagnostic(
            position,
            f"`{key}` is missing.",
            f"Add `{path[-1]}:` with a value.",
            code=DiagnosticCode.MISSING_KEY,
        )
    subject = f"`{key}`" if key else "This"
    if details["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
        return Diagnostic(
            position,
            f"{subject} cannot be {value!r}.",
            suggest_name(str(value), choices),
            code=DiagnosticCode.INVALID_VALUE,
        )
    hint = re.sub(r" or instance of \w+", "", details["msg"].removeprefix("Value error, "))
    hint = hint.replace("Input should", "It should").replace("valid dictionary", "mapping")
    hint = (
        hint.replace("valid ", "")
        .replace("a string", "text")
        .replace("a int", "an int")
        .rstrip(".")
    )
    return Diagnostic(
        position,
        f"{subject} is not valid.",
        f"{hint[:1].upper()}{hint[1:]}.",
        code=DiagnosticCode.INVALID_VALUE,
    )


def _find_nested_unknown_keys(
    value: object, document: Document, path: KeyPath
) -> Iterator[Diagnostic]:
    if isinstance(value, ConfigModel):
        yield from _find_unknown_keys(type(value), value.model_extra or {}, document, path)
        for name in value.model_fields_set & type(value).model_fields.keys():
            yaml_key = type(value).model_fields[name].alias or name
            yield from _find_nested_unknown_keys(getattr(value, name), document, (*path, yaml_key))
    elif isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, ConfigModel):
                yield from _find_nested_unknown_keys(item, document, (*path, key))


def _find_unknown_keys(
    config_class: type[ConfigModel], data: dict[str, Any], document: Document, path: KeyPath
) -> Iterator[Diagnostic]:
    known_keys = get_known_keys(config_class)
    for key in map(str, data):
        if key.lower() in known_keys or key.lower() in config_class.ignored_keys:
            continue
        match = find_misspelling(key, known_keys.values(), cutoff=0.8)
        hint = config_class.get_key_hint(key) or (match and f"Did you mean '{match}'?")
        if config_class.forbids_extra_keys or hint:
            message = (
                f"Unknown key `{key}`{'' if config_class.forbids_extra_keys else ' is ignored'}."
            )
            position = document.get_position(*path, key)
            yield Diagnostic(
                position,
                message,
                hint or suggest_name(key, known_keys.values()),
                is_warning=not config_class.forbids_extra_keys,
                code=DiagnosticCode.UNKNOWN_KEY,
            )
