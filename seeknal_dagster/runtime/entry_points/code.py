"""Call a code node's `run(input, *, options, contexts)`."""

from __future__ import annotations

import inspect
import json
import sys
from typing import Any

from ..child import import_node_file
from ..errors import ContractError
from ..frames import FrameReader
from ..results import detect_library, write_result

_RETURN_HINT = 'End it with `return {"output": frame}`.'


def run_node(job: dict[str, Any]) -> dict[str, Any]:
    """Call `run`, and return the descriptor of its output and the contexts that it changed."""
    function = import_node_file(job).run
    reader, contexts = FrameReader(), job["contexts"]
    initial_contexts = _serialize_contexts(contexts)
    frames = {alias: reader.read_polars(source) for alias, source in job["inputs"]}
    result = _call_function(function, frames, {"options": job["options"], "contexts": contexts})
    output = write_result(_extract_output(result), job["output"], reader)
    changed_contexts = {
        key: json.loads(text)
        for key, text in _serialize_contexts(contexts).items()
        if initial_contexts.get(key) != text
    }
    return {"output": output, "contexts": changed_contexts}


def _call_function(function: Any, frames: dict[str, Any], settings: dict[str, Any]) -> Any:
    """Pass one input as the first parameter, several by name, and the accepted `settings`."""
    parameters = inspect.signature(function).parameters
    has_var_keyword = any(param.kind is param.VAR_KEYWORD for param in parameters.values())
    keywords = {name: settings[name] for name in settings if has_var_keyword or name in parameters}
    first_param = next((param for param in parameters.values() if param.name not in settings), None)
    single_frame = next(iter(frames.values()), None)
    extra_arguments = []
    if len(frames) > 1:
        keywords.update(frames)
    elif first_param and first_param.kind not in (
        first_param.VAR_POSITIONAL,
        first_param.VAR_KEYWORD,
    ):
        keywords[first_param.name] = single_frame
    elif frames:
        extra_arguments.append(single_frame)
    positional_only = [
        param for param in parameters.values() if param.kind is param.POSITIONAL_ONLY
    ]
    positional_arguments = [keywords.pop(param.name, param.default) for param in positional_only]
    result = function(*positional_arguments, *extra_arguments, **keywords)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def _extract_output(result: Any) -> Any:
    if detect_library(result):
        raise ContractError(f"run() returned a bare {type(result).__name__}. {_RETURN_HINT}")
    if not isinstance(result, dict):
        raise ContractError(f"run() returned {_describe_type(result)}. {_RETURN_HINT}")
    if "output" not in result:
        raise ContractError(f"run() returned a dict with the keys {list(result)}. {_RETURN_HINT}")
    if not detect_library(result["output"]):
        raise ContractError(
            f'"output" is {_describe_type(result["output"])}, but must be a Polars DataFrame, '
            "a LazyFrame or a pandas DataFrame."
        )
    if extra_keys := [key for key in result if key != "output"]:
        print(f'Only "output" is stored. Ignoring the keys {extra_keys}.', file=sys.stderr)
    return result["output"]


def _describe_type(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _serialize_contexts(contexts: dict[str, Any]) -> dict[str, str]:
    texts = {}
    for key, value in contexts.items():
        try:
            texts[key] = json.dumps(value)
            # JSON converts the key 1 to "1", so a descendant's lookup of 1 would fail.
            is_lossless = isinstance(key, str) and _has_string_keys(value)
        except (TypeError, ValueError):
            is_lossless = False
        if not is_lossless:
            raise ContractError(
                f"contexts[{key!r}] is not a JSON value. Use text, numbers, booleans, None, lists, "
                "and dicts whose keys are text."
            )
    return texts


def _has_string_keys(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _has_string_keys(item) for key, item in value.items())
    return not isinstance(value, (list, tuple)) or all(map(_has_string_keys, value))
