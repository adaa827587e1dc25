// Infers the kind of an emitted column, and encodes the column as frames.

export function createPacker({ Snapshot, toJson }) {
  const MAX_CHUNK_LENGTH = 1 << 24;
  const MAX_DICTIONARY_SIZE = 4096;

  function getValueKind(value) {
    switch (typeof value) {
      case "number":
        return Number.isSafeInteger(value) ? "integer" : "float";
      case "bigint":
        return "decimal";
      case "object":
        return value instanceof Snapshot ? value.kind : "decimal";
      default:
        return typeof value;
    }
  }

  function scanColumn(blocks) {
    const kinds = new Set();
    const nulls = [];
    let row = 0;
    let lastKind;
    for (const block of blocks) {
      for (let index = 0; index < block.length; index++, row++) {
        const value = block[index];
        if (value === null) nulls.push(row);
        else if (getValueKind(value) !== lastKind) kinds.add((lastKind = getValueKind(value)));
      }
    }
    return { kinds, nulls };
  }

  function findCommonKind({ name, declaredType }, kinds, inputKind) {
    const hasOnly = (...allowed) => kinds.isSubsetOf(new Set(allowed));
    if (kinds.size === 0) return "null";
    if (kinds.has("function") || kinds.has("symbol")) {
      throw new TypeError(
        `The column '${name}' holds a function or a symbol, which cannot be stored.`,
      );
    }
    if (declaredType === "json") return "json";
    if (hasOnly("integer") && inputKind === "float") return "float";
    if (kinds.size === 1) return [...kinds][0];
    if (hasOnly("integer", "float")) return "float";
    if (hasOnly("integer", "float", "decimal")) return "decimal";
    if (hasOnly("string", "instant")) return "string";
    if (inputKind === "json") return "json";
    throw new TypeError(
      `The column '${name}' mixes ${[...kinds].sort().join(" and ")} values. ` +
        "Convert them to one type, or declare the column as json.",
    );
  }

  function encodeIntegers(block) {
    const words = new Int32Array(2 * block.length);
    for (let row = 0; row < block.length; row++) {
      words[2 * row] = block[row];
      words[2 * row + 1] = Math.floor(block[row] / 2 ** 32);
    }
    return words;
  }

  const NUMBER_ENCODERS = {
    boolean: (block) => new Int8Array(block),
    float: (block) => new Float64Array(block),
    integer: encodeIntegers,
  };

  function formatValue(value, kind) {
    if (value === null) return "";
    if (value instanceof Snapshot) {
      return kind === "json" && value.kind !== "json" ? toJson(value.text) : value.text;
    }
    if (kind === "json") return toJson(value);
    const text = typeof value === "string" ? value : String(value);
    if (kind !== "decimal" || !text.includes("e")) return text;
    return value.toLocaleString("en-US", { useGrouping: false, maximumSignificantDigits: 21 });
  }

  /** Return the distinct strings and each row's index in them, or null if there are too many. */
  function encodeDictionary({ blocks, rowCount }) {
    const codeByValue = new Map();
    const codes = new Int32Array(rowCount);
    let row = 0;
    for (const block of blocks) {
      for (const value of block) {
        let code = codeByValue.get(value);
        if (code === undefined) codeByValue.set(value, (code = codeByValue.size));
        if (code > MAX_DICTIONARY_SIZE) return null;
        codes[row++] = code;
      }
    }
    return { dictionary: [...codeByValue.keys()], codes };
  }

  /** Join in chunks, since a whole column may exceed the maximum string length. */
  function joinTexts(blocks) {
    const joinChunks = (texts) => {
      const half = texts.length >> 1;
      const length = texts.reduce((sum, text) => sum + text.length, 0);
      if (!half || length < MAX_CHUNK_LENGTH) return ["\0", texts.join("\0")];
      return [texts.slice(0, half), texts.slice(half)].flatMap(joinChunks);
    };
    return blocks.flatMap(joinChunks).slice(1);
  }

  /** Append the column's three frames to `frames`, and return its descriptor. */
  return function packColumn(column, inputKind, frames) {
    const { kinds, nulls } = scanColumn(column.blocks);
    const kind = findCommonKind(column, kinds, inputKind);
    if (kind in NUMBER_ENCODERS) {
      frames.push(column.blocks.map(NUMBER_ENCODERS[kind]), new Int32Array(nulls), "");
      return { kind, isJoined: false };
    }
    const { dictionary, codes = "" } = (kind === "string" && encodeDictionary(column)) || {};
    const blocks = dictionary ? [dictionary] : column.blocks;
    const texts = blocks.map((block) => block.map((value) => formatValue(value, kind)));
    const isJoined = !texts.some((block) => block.some((text) => text.includes("\0")));
    frames.push(isJoined ? joinTexts(texts) : toJson(texts.flat()), new Int32Array(nulls), codes);
    return { kind, isJoined };
  };
}
