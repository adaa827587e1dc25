// Frame I/O over the sandbox's pipes. A frame is a 4-byte length followed by that many bytes.

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export const decodeText = (bytes) => decoder.decode(bytes);

function toBytes(data) {
  if (typeof data === "string") return encoder.encode(data);
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

function readExactly(bytes) {
  for (let offset = 0; offset < bytes.length; ) {
    const byteCount = Deno.stdin.readSync(bytes.subarray(offset));
    if (byteCount === null) Deno.exit(1);
    offset += byteCount;
  }
  return bytes;
}

function writeAll(stream, bytes) {
  for (let offset = 0; offset < bytes.length; ) offset += stream.writeSync(bytes.subarray(offset));
}

/** Read one frame from stdin into a new `ArrayType`, which selects the realm that owns it. */
export function readFrame(ArrayType = Uint8Array) {
  const [length] = new Uint32Array(readExactly(new Uint8Array(4)).buffer);
  return readExactly(new ArrayType(length));
}

/** Write `data` as one frame: a string, a typed array, or a list of those to concatenate. */
export function writeFrame(data) {
  const chunks = [].concat(data).map(toBytes);
  const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
  for (const chunk of [toBytes(Uint32Array.of(length)), ...chunks]) writeAll(Deno.stdout, chunk);
}

/** Write `data` to stderr, and return its length. */
export function writeLog(data) {
  writeAll(Deno.stderr, toBytes(data));
  return data.length;
}
