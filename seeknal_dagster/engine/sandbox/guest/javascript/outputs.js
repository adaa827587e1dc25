// Collects the rows that a script emits into columns.

export function createOutputs(job, inputs, { snapshotValue }, packColumn) {
  // A single array would be reallocated repeatedly as it grew. Fixed-size blocks never are.
  const BLOCK_SIZE = 1 << 15;
  const declaredTypes = new Map(job.schema);
  const maxRows = job.maxRows ?? Infinity;
  const columns = new Map();
  const lastRowColumns = [];
  let rowCount = 0;
  let isOverLimit = false;

  function emit(row) {
    const isObject = typeof row === "object" && row !== null;
    if (!isObject || Symbol.iterator in row || row instanceof Promise || row instanceof Date) {
      throw new TypeError("emit takes one row, as in emit({id: 1}).");
    }
    if (rowCount >= maxRows) {
      isOverLimit = true;
      throw new RangeError("The script exceeded `maxOutputRows`.");
    }
    // Nothing is stored until every value is validated, since the script may catch the error.
    let width = 0;
    for (const name in row) {
      let column = lastRowColumns[width];
      if (column === undefined || column.name !== name) {
        column = lastRowColumns[width] = getColumn(name);
      }
      const value = row[name];
      const isMutable = typeof value === "object" && value !== null;
      column.pendingValue = isMutable ? snapshotValue(value) : value;
      width++;
    }
    const block = (rowCount / BLOCK_SIZE) | 0;
    for (let index = 0; index < width; index++) {
      const { blocks, pendingValue } = lastRowColumns[index];
      (blocks[block] ??= block ? new Array(BLOCK_SIZE) : [])[rowCount % BLOCK_SIZE] = pendingValue;
    }
    rowCount++;
  }

  function getColumn(name) {
    if (!columns.has(name)) columns.set(name, { name, blocks: [], pendingValue: null });
    return columns.get(name);
  }

  /** JavaScript enumerates integer keys like "2026" first, so restore their input position. */
  function getOrderedNames() {
    const emittedNames = [...columns.keys()].filter((name) => columns.get(name).blocks.length);
    const isReordered = (name) => /^(0|[1-9]\d*)$/.test(name) && inputs.has(name);
    const names = emittedNames.filter((name) => !isReordered(name));
    let index = 0;
    for (const name of inputs.keys()) {
      if (!columns.get(name)?.blocks.length) continue;
      if (isReordered(name)) names.splice(index++, 0, name);
      else index = names.indexOf(name) + 1;
    }
    return names;
  }

  function fillMissingValues(blocks) {
    return Array.from({ length: Math.ceil(rowCount / BLOCK_SIZE) }, (_, blockIndex) => {
      const block = blocks[blockIndex] ?? [];
      block.length = Math.min(BLOCK_SIZE, rowCount - blockIndex * BLOCK_SIZE);
      return block.includes(undefined) ? Array.from(block, (value) => value ?? null) : block;
    });
  }

  function isUnchanged(name, blocks) {
    const inputValues = inputs.get(name)?.values;
    if (inputValues?.length !== rowCount) return false;
    if (["string", "json"].includes(declaredTypes.get(name))) return false;
    return blocks.every((block, blockIndex) =>
      block.every((value, index) => Object.is(value, inputValues[blockIndex * BLOCK_SIZE + index])),
    );
  }

  function buildReply() {
    const frames = [];
    const descriptors = getOrderedNames().map((name) => {
      const blocks = fillMissingValues(columns.get(name).blocks);
      if (isUnchanged(name, blocks)) return { name, kind: "same" };
      const column = { name, blocks, rowCount, declaredType: declaredTypes.get(name) };
      return { name, ...packColumn(column, inputs.get(name)?.kind, frames) };
    });
    return [JSON.stringify({ count: rowCount, columns: descriptors }), ...frames];
  }

  return { emit, buildReply, isEmpty: () => rowCount === 0, isOverLimit: () => isOverLimit };
}
