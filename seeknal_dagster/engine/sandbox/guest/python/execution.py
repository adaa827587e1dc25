"""Runs a script with its globals. Input frames are files in /in, and reply frames go to /out."""

import builtins
import gc
import importlib
import json
import linecache
import os
import random
import sys
import traceback
from collections.abc import Callable
from operator import is_
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from .inputs import build_rows, decode_column
from .outputs import RowCollector, RowLimitExceeded
from .packing import pack_column

_SCRIPT_FILENAME = "script"


class Execution:
    """One run of a script. `host.js` and `build.js` refer to this class by name."""

    def __init__(self, import_paths: list[str]) -> None:
        gc.disable()  # rows have no cycles, so collections would traverse them for nothing
        self._job = json.loads(_consume_frame("job"))
        self._inputs = {
            column["name"]: decode_column(
                column, *(_consume_frame(3 * index + n) for n in range(3))
            )
            for index, column in enumerate(self._job["columns"])
        }
        self._collector = RowCollector(self._job["maxRows"])
        context = SimpleNamespace(
            emit=self._collector.create_emit_function(),
            log=print,
            params=json.loads(self._job["params"]),
        )
        self._builtins = vars(builtins) | {"__import__": self._restrict_imports(__import__)}
        sys.modules["__main__"] = ModuleType("__main__")
        self._globals = vars(sys.modules["__main__"])
        self._globals.update(
            __builtins__=self._builtins, rows=build_rows(self._inputs), ctx=context
        )
        importlib.import_module = self._restrict_imports(importlib.import_module)
        sys.path += import_paths
        os.environ.clear()
        random.seed()  # otherwise every script would reuse the snapshot's random state
        gc.freeze()
        gc.enable()

    def run_script(self) -> int:
        """Run the script, write its reply or failure to /out, and return the number of frames."""
        try:
            self._execute_source()
            frames = self._build_reply()
        except BaseException as error:
            frames = [json.dumps(self._describe_failure(error)).encode()]
        print(end="", file=sys.__stdout__, flush=True)
        for index, frame in enumerate(frames):
            Path(f"/out/{index}").write_bytes(frame)
        return len(frames)

    def _restrict_imports(self, import_function: Callable[..., Any]) -> Any:
        allowed_modules = {*sys.stdlib_module_names, "__main__", *self._job["modules"]}

        def import_if_allowed(name: str, *arguments: Any, **keywords: Any) -> Any:
            package = name.partition(".")[0]
            # A library has the original builtins, and may import its dependencies.
            if package not in allowed_modules and sys._getframe(1).f_builtins is self._builtins:
                raise ModuleNotFoundError(self._job["unlistedImport"].format(package), name=package)
            return import_function(name, *arguments, **keywords)

        return import_if_allowed

    def _execute_source(self) -> None:
        text = self._job["script"]
        linecache.cache[_SCRIPT_FILENAME] = (
            len(text),
            None,
            text.splitlines(keepends=True),
            _SCRIPT_FILENAME,
        )
        try:
            exec(compile(text, _SCRIPT_FILENAME, "exec"), self._globals)
        except SystemExit as exit_request:
            if exit_request.code:
                raise
        if self._collector.is_over_limit:
            raise RowLimitExceeded

    def _build_reply(self) -> list[bytes]:
        gc.disable()
        schema = dict(self._job["schema"])
        input_kinds = {column["name"]: column["kind"] for column in self._job["columns"]}
        columns, frames = [], []
        for name, values in self._collector.get_columns().items():
            declared_type, input_values = schema.get(name), self._inputs.get(name, [])
            if (
                len(input_values) == len(values)
                and declared_type != "json"
                and all(map(is_, input_values, values))
            ):
                columns.append({"name": name, "kind": "same"})
            else:
                column, packed = pack_column(name, values, declared_type, input_kinds.get(name))
                columns.append(column)
                frames += packed
        return [
            json.dumps({"count": self._collector.row_count, "columns": columns}).encode(),
            *frames,
        ]

    def _describe_failure(self, error: BaseException) -> dict[str, Any]:
        if self._collector.is_over_limit or isinstance(error, MemoryError):
            self._globals.clear()
            return {"reason": "max_output_rows" if self._collector.is_over_limit else "memory"}
        details = traceback.TracebackException.from_exception(error)
        guest_directory = str(Path(__file__).parent)
        details.stack[:] = [
            frame for frame in details.stack if not frame.filename.startswith(guest_directory)
        ]
        lines = [frame.lineno for frame in details.stack if frame.filename == _SCRIPT_FILENAME]
        if isinstance(error, SyntaxError) and error.filename == _SCRIPT_FILENAME:
            lines.append(error.lineno)
        if details.stack:
            print("".join(details.format()), end="", file=sys.stderr)
        message = f"{type(error).__name__}: {error}"
        return {"reason": "exception", "message": message, "line": lines[-1] if lines else None}


def _consume_frame(name: object) -> bytes:
    """Read the input frame `name`, and delete its file to free the memory."""
    path = Path(f"/in/{name}")
    data = path.read_bytes()
    path.unlink()
    return data
