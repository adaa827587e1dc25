// Value types that JavaScript lacks, and lossless JSON parsing and serialization.

export function createValueHelpers() {
  /** Behaves as the nearest double in arithmetic, and keeps all digits if emitted unchanged. */
  class Decimal extends Number {
    #text;
    constructor(text) {
      super(text);
      this.#text = text;
    }
    toString() {
      return this.#text;
    }
    toJSON() {
      return this.#text;
    }
  }

  /** The serialized form of a mutable value at the time it was emitted. */
  class Snapshot {
    constructor(kind, text) {
      this.kind = kind;
      this.text = text;
    }
  }

  /** Source text of cells that parsing alters: it sorts keys like "7" and reformats numbers. */
  const sourceTexts = new WeakMap();

  function parseExactNumber(text) {
    const number = Number(text);
    if (text.length <= 15 || /e/i.test(text)) return number;
    if (!text.includes(".")) return Number.isSafeInteger(number) ? number : BigInt(text);
    return String(number) === text.replace(/\.?0+$/, "") ? number : new Decimal(text);
  }

  function parseJson(text) {
    if (!/[\d.]{16}|NaN|Infinity/.test(text)) return JSON.parse(text);
    const substitutes = new Map([["NaN", "0e999"], ["Infinity", "1e999"]]);
    const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"|NaN|Infinity/g;
    const strictJson = text.replace(tokens, (token) => substitutes.get(token) ?? token);
    return JSON.parse(strictJson, (_, value, { source }) =>
      typeof value !== "number" ? value : source === "0e999" ? NaN : parseExactNumber(source),
    );
  }

  function parseCell(text) {
    const value = parseJson(text);
    if (typeof value === "object" && value !== null && /"\d+":|\d[eE]|-0\.0\b/.test(text)) {
      sourceTexts.set(value, text);
    }
    return value;
  }

  function toJson(value) {
    if (value === null || value === undefined) return "null";
    if (typeof value === "string") return JSON.stringify(value.toWellFormed());
    if (typeof value === "function" || typeof value === "symbol" || value instanceof Promise) {
      const typeName = value instanceof Promise ? "promise" : typeof value;
      throw new TypeError(`A ${typeName} cannot be stored.`);
    }
    if (typeof value !== "object" || value instanceof Number) return String(value);
    if (typeof value.toJSON === "function") return toJson(value.toJSON());
    if (isStringLike(value)) return toJson(String(value));
    const isMap = value instanceof Map;
    if (Symbol.iterator in value && !isMap) return `[${Array.from(value, toJson)}]`;
    const entries = isMap ? [...value] : Object.entries(value);
    return `{${entries.map(([key, item]) => `${toJson(String(key))}:${toJson(item)}`)}}`;
  }

  /** These objects have no enumerable keys that describe them, so they are stored as text. */
  function isStringLike(value) {
    return value instanceof Error || value instanceof RegExp || value instanceof String;
  }

  /** Return an immutable copy of an emitted object. */
  function snapshotValue(value) {
    if (value instanceof Decimal) return value;
    if (value instanceof Date) return new Snapshot("instant", value.toISOString());
    if (isStringLike(value) || value[Symbol.toStringTag]?.startsWith("Temporal.")) {
      return String(value);
    }
    const text = toJson(value);
    const sourceText = sourceTexts.get(value);
    const isUnchanged = sourceText && toJson(parseJson(sourceText)) === text;
    return new Snapshot("json", isUnchanged ? sourceText : text);
  }

  return { Snapshot, parseExactNumber, parseJson, parseCell, toJson, snapshotValue };
}
