// Runs a Python script in Pyodide. This process can read only the runtime and the libraries.

import { writeLog, readFrame, decodeText, writeFrame } from "../channel.js";
import { LIBRARIES_PATH, mountDirectory, restorePyodide } from "./pyodide.js";

const [runtimeDirectory, librariesDirectory] = Deno.args;
const python = await restorePyodide(runtimeDirectory);
const { FS } = python;
mountDirectory(python, `${runtimeDirectory}/zones`, "/zones");
if (librariesDirectory) mountDirectory(python, librariesDirectory, LIBRARIES_PATH);
python.setStdin({ error: true });
python.setStdout({ write: writeLog });
python.setStderr({ write: writeLog });

// Frames pass through Pyodide's in-memory file system, so Python holds no JavaScript object.
FS.mkdir("/in");
FS.mkdir("/out");
const header = readFrame();
FS.writeFile("/in/job", header);
const inputFrameCount = 3 * JSON.parse(decodeText(header)).columns.length;
for (let index = 0; index < inputFrameCount; index++) {
  FS.writeFile(`/in/${index}`, readFrame(), { canOwn: true });
}
python.runPython(`execution = Execution(["${LIBRARIES_PATH}", "/zones"])`);

writeFrame("");
try {
  const frameCount = python.runPython("execution.run_script()");
  for (let index = 0; index < frameCount; index++) writeFrame(FS.readFile(`/out/${index}`));
} catch (error) {
  writeFrame(JSON.stringify({ reason: "exception", message: `Python stopped: ${error}`, line: 0 }));
}
Deno.exit(0);
