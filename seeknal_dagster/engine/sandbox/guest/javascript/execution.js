// Defines the script's globals, runs the script, and builds its reply or failure frames.

export function createExecution(job, outputs, { parseJson, toJson }, writeLog) {
  const { emit, buildReply, isEmpty, isOverLimit } = outputs;
  let failureFrames = null;
  let hasReturned = false;

  function buildFailure(error) {
    if (isOverLimit()) return [JSON.stringify({ reason: "max_output_rows" })];
    if (failureFrames) return failureFrames;
    const isError = error instanceof Error;
    if (isError && /allocation failed/.test(error.message)) {
      return [JSON.stringify({ reason: "memory" })];
    }
    const line = isError ? Number(/^ +at .*\bscript:(\d+):\d+/m.exec(error.stack)?.[1]) : null;
    return [JSON.stringify({ reason: "exception", message: formatValue(error), line })];
  }

  async function runScript(script) {
    try {
      if (typeof (await script()) === "object" && isEmpty()) {
        throw new TypeError("The script's return value is ignored. Call emit(row) for each row.");
      }
      hasReturned = true;
    } catch (error) {
      failureFrames = buildFailure(error);
    }
  }

  function getResult() {
    try {
      if (failureFrames || isOverLimit()) return buildFailure();
      if (!hasReturned) throw new Error("The script awaits a promise that never settles.");
      return buildReply();
    } catch (error) {
      return buildFailure(error);
    }
  }

  function formatValue(value) {
    try {
      return typeof value === "object" && !(value instanceof Error) ? toJson(value) : String(value);
    } catch {
      return Object.prototype.toString.call(value);
    }
  }

  function printLine(...values) {
    const line = `${values.map(formatValue).join(" ")}\n`;
    try {
      writeLog(line);
    } catch {
      // An error object of the host realm must not reach the script.
    }
  }

  delete globalThis.queueMicrotask;
  delete globalThis.WebAssembly;
  const methodNames = ["log", "info", "warn", "error", "debug", "dir", "table", "trace"];
  const console = Object.fromEntries(methodNames.map((name) => [name, printLine]));
  Object.assign(globalThis, { emit, console, params: parseJson(job.params) });
  return { runScript, getResult, buildFailure };
}
