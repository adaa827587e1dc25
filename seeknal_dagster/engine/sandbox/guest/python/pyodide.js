// Starts Pyodide without access to JavaScript's globals.

import { pathToFileURL } from "node:url";

export const LIBRARIES_PATH = "/libraries";

export async function startPyodide(directory, options) {
  const { loadPyodide } = await import(pathToFileURL(`${directory}/pyodide.mjs`).href);
  return loadPyodide({ indexURL: `${directory}/`, jsglobals: Object.create(null), ...options });
}

export function restorePyodide(directory) {
  return startPyodide(directory, { _loadSnapshot: Deno.readFile(`${directory}/image`) });
}

export function mountDirectory({ FS }, directory, mountPoint) {
  FS.mkdirTree(mountPoint);
  FS.mount(FS.filesystems.NODEFS, { root: directory }, mountPoint);
}
