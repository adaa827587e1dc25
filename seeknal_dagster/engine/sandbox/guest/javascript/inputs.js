// Decodes the input columns, and builds the global `rows` from them.

export function createInputs(job, { parseExactNumber, parseCell }) {
  const columns = new Map();
  let textChunks = [];

  function mapItems(items, convert) {
    const values = new Array(items.length);
    for (let row = 0; row < items.length; row++) values[row] = convert(items[row]);
    return values;
  }

  function decodeIntegers(bytes) {
    const words = new Int32Array(bytes.buffer);
    const bigInts = new BigInt64Array(bytes.buffer);
    const values = new Array(job.count);
    for (let row = 0; row < job.count; row++) {
      const number = words[2 * row + 1] * 2 ** 32 + (words[2 * row] >>> 0);
      values[row] = Number.isSafeInteger(number) ? number : bigInts[row];
    }
    return values;
  }

  function decodeColumn(kind, data) {
    if (kind === "integer") return decodeIntegers(data);
    if (kind === "float") return mapItems(new Float64Array(data.buffer), (value) => value);
    if (kind === "boolean") return mapItems(data, Boolean);
    const texts = textChunks.length > 1 ? [].concat(...textChunks) : textChunks[0];
    if (kind === "json") return mapItems(texts, (text) => (text ? parseCell(text) : null));
    return kind === "decimal" ? mapItems(texts, parseExactNumber) : texts;
  }

  /** Store one chunk of the column that the next `receiveColumn` call completes. */
  function receiveTexts(text) {
    textChunks.push(job.columns[columns.size].isJoined ? text.split("\0") : JSON.parse(text));
  }

  function receiveColumn(data, nulls, codes) {
    const { name, kind } = job.columns[columns.size];
    const decoded = decodeColumn(kind, data);
    const values = codes.length
      ? mapItems(new Int32Array(codes.buffer), (code) => decoded[code])
      : decoded;
    for (const row of new Int32Array(nulls.buffer)) values[row] = null;
    columns.set(name, { kind, values });
    textChunks = [];
  }

  function buildRows(createRowBuilder) {
    const buildRow = createRowBuilder(Array.from(columns.values(), (column) => column.values));
    const rows = (globalThis.rows = new Array(job.count));
    for (let row = 0; row < job.count; row++) rows[row] = buildRow(row);
  }

  return { columns, receiveTexts, receiveColumn, buildRows };
}
