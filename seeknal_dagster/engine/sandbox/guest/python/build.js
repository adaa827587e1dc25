// Builds the interpreter's memory snapshot, or the libraries' bytecode, to speed up each start.
// It executes no script or library code.

import { LIBRARIES_PATH, mountDirectory, restorePyodide, startPyodide } from "./pyodide.js";

const [runtimeDirectory, outputDirectory, artifact] = Deno.args;

if (artifact === "image") {
  const python = await startPyodide(runtimeDirectory, { _makeSnapshot: true });
  mountDirectory(python, `${runtimeDirectory}/guest`, "/guest/_sandbox");
  // The standard library comes without bytecode, so its common modules are loaded here. Pyodide
  // cannot resume a snapshot whose heap has grown past the initial 30 MiB.
  python.runPython(`
    import _strptime, calendar, csv, dataclasses, fractions, hashlib, inspect, pathlib, statistics
    import string, sys, textwrap, urllib.parse, uuid, zoneinfo
    sys.path.append("/guest")
    from _sandbox.execution import Execution
    sys.path.pop()
  `);
  Deno.writeFileSync(`${outputDirectory}/image`, python.makeMemorySnapshot());
} else {
  const python = await restorePyodide(runtimeDirectory);
  mountDirectory(python, outputDirectory, LIBRARIES_PATH);
  python.runPython(`
    import compileall, py_compile, re
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    tests = re.compile("/tests/")
    compileall.compile_dir("${LIBRARIES_PATH}", quiet=2, rx=tests, invalidation_mode=unchecked)
  `);
}
