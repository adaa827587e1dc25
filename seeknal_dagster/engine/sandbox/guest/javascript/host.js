// Runs a JavaScript script in a separate V8 context, which has no access to this realm's objects.

import vm from "node:vm";
import { writeLog, readFrame, decodeText, writeFrame } from "../channel.js";
import { createExecution } from "./execution.js";
import { createInputs } from "./inputs.js";
import { createOutputs } from "./outputs.js";
import { createPacker } from "./packing.js";
import { createValueHelpers } from "./values.js";

const CHUNK_BYTES = 1 << 24;
const SCRIPT_PREFIX = "(async function () {\n";

const context = vm.createContext(vm.constants.DONT_CONTEXTIFY, {
  codeGeneration: { strings: false, wasm: false },
});
const evaluateInContext = (code, options) => vm.runInContext(code, context, options);
const ContextUint8Array = evaluateInContext("Uint8Array");

const header = decodeText(readFrame());
const job = JSON.parse(header);
// These functions enter the context as source text, so each can use only its arguments.
const sandbox = evaluateInContext(`"use strict"; (header, writeLog) => {
  const job = JSON.parse(header), values = (${createValueHelpers})();
  const inputs = (${createInputs})(job, values);
  const outputs = (${createOutputs})(job, inputs.columns, values, (${createPacker})(values));
  return { ...inputs, ...(${createExecution})(job, outputs, values, writeLog) };
}`)(header, writeLog);

for (const { kind, isJoined } of job.columns) {
  const isPacked = ["boolean", "integer", "float"].includes(kind);
  const data = readFrame(ContextUint8Array);
  // A whole column may exceed the maximum string length, so it is decoded in chunks.
  for (let start = 0; !isPacked && start <= data.length; ) {
    const separatorIndex = isJoined ? data.indexOf(0, start + CHUNK_BYTES) : -1;
    const end = separatorIndex < 0 ? data.length : separatorIndex;
    sandbox.receiveTexts(decodeText(data.subarray(start, end)));
    start = end + 1;
  }
  sandbox.receiveColumn(data, readFrame(ContextUint8Array), readFrame(ContextUint8Array));
}

// With one object literal, every row has the same hidden class and is built in a single step.
const formatKey = (name) => (name === "__proto__" ? '["__proto__"]' : JSON.stringify(name));
const properties = job.columns.map(({ name }, index) => `${formatKey(name)}: c${index}[row]`);
const names = job.columns.map((_, index) => `c${index}`);
sandbox.buildRows(evaluateInContext(`([${names}]) => (row) => ({${properties}})`));

function exitWithReply(frames) {
  for (let index = 0; index < frames.length; index++) writeFrame(frames[index]);
  Deno.exit(0);
}

// Otherwise an async callback that throws would silently lose its rows.
globalThis.addEventListener("unhandledrejection", ({ reason }) =>
  exitWithReply(sandbox.buildFailure(reason)),
);

/** Deno reports no position, so bisect for the shortest prefix with the same syntax error. */
function findSyntaxErrorLine({ message }) {
  const lines = job.script.split("\n");
  let [lastValid, firstInvalid] = [0, lines.length];
  while (firstInvalid - lastValid > 1) {
    const middle = (lastValid + firstInvalid) >> 1;
    try {
      new vm.Script(SCRIPT_PREFIX + lines.slice(0, middle).join("\n"));
      lastValid = middle;
    } catch (error) {
      if (error.message === message) firstInvalid = middle;
      else lastValid = middle;
    }
  }
  return firstInvalid;
}

writeFrame("");
try {
  const source = `${SCRIPT_PREFIX}${job.script}\n})`;
  sandbox.runScript(evaluateInContext(source, { filename: "script", lineOffset: -1 }));
} catch (error) {
  const line = findSyntaxErrorLine(error);
  exitWithReply([JSON.stringify({ reason: "exception", message: String(error), line })]);
}
// Unlike a timer, this event fires only after every rejection has been reported.
globalThis.addEventListener("beforeunload", () => exitWithReply(sandbox.getResult()));
