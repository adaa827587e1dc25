"""Run a JavaScript or Python script in a new Deno process with minimal permissions."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sandbox.supervisor import Supervisor
from seeknal_dagster.engine.sandbox.toolchain import (
    Toolchain,
    build_deno_environ,
    format_permission_flag,
    get_sandbox_cache_directory,
)
from seeknal_dagster.engine.sandbox.watchdog import spawn_with_watchdog
from seeknal_dagster.graph.scripts import UNLISTED_IMPORT
from seeknal_dagster.graph.tasks import ScriptTask
from seeknal_dagster.storage.tables import Table

_V8_FLAGS = (
    "--disallow-code-generation-from-strings",
    # Rows live as long as the script. With a small nursery, V8 soon pretenures them.
    "--min-semi-space-size=4",
    "--max-semi-space-size=4",
    # A mispredicted indirect call would permanently deoptimize Python's interpreter loop.
    "--no-wasm-inlining-call-indirect",
    # In KiB. With the default, a cached Python function cannot reach its recursion limit.
    "--stack-size=4000",
)


def run_in_deno(
    task: ScriptTask, execution: ExecutionContext, source: Table | None, params: Mapping[str, Any]
) -> Table | None:
    """Run the script over the rows of `source`, and return the rows that it emitted.

    Returns:
        None if it emitted no rows, so that its columns are unknown.

    Raises:
        ScriptError: The script failed or exceeded a limit.
        NodeError: The sandbox could not be downloaded or started.
    """
    command = _build_deno_command(task, execution)
    deno_directory = execution.create_scratch_path(".deno")
    deno_directory.mkdir()
    execution.cleanup.callback(shutil.rmtree, deno_directory, ignore_errors=True)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with spawn_with_watchdog(
        command,
        cwd=get_sandbox_cache_directory(),
        env=build_deno_environ(deno_directory),
        pipesize=1 << 18,
        **pipes,
    ) as process:
        # Arrow is imported while the process starts.
        from seeknal_dagster.engine.sandbox.reply import read_reply
        from seeknal_dagster.engine.sandbox.wire_format import pack_table

        columns, frames = (
            pack_table(execution.cursor, source, task.language) if source else ([], [])
        )
        job = {
            "script": task.text,
            "params": json.dumps(params, default=str),
            "count": source.row_count if source else 0,
            "columns": columns,
            "schema": list(task.schema.items()),
            "maxRows": task.max_output_rows,
            "modules": task.modules,
            "unlistedImport": UNLISTED_IMPORT,
        }
        header = json.dumps(job).encode()
        reply = Supervisor(process, task, execution).exchange_frames([header, *frames])
    return read_reply(reply, task, execution, source)


def _build_deno_command(task: ScriptTask, execution: ExecutionContext) -> list[str]:
    toolchain = Toolchain(
        execution.request.project,
        lambda message: execution.log.write_output(f"{message}\n"),
        execution.raise_if_aborted,
    )
    options = [*_V8_FLAGS, f"--max-old-space-size={task.memory_mb}"]
    options.append(f"--initial-old-space-size={min(512, task.memory_mb // 4)}")
    v8_flag = f"--v8-flags={','.join(options)}"
    if task.language == "javascript":
        return toolchain.build_deno_command("javascript/host.js", [v8_flag])
    directories = [toolchain.install_pyodide()]
    if task.libraries:
        directories.append(toolchain.install_libraries(task.libraries))
    flags = [v8_flag, format_permission_flag("read", directories)]
    return toolchain.build_deno_command("python/host.js", flags, *directories)
