import { serveRequests } from "../../workers/serve.js";
import { packRows, TILE_ROWS } from "../packing.js";
import type { Answers, Request } from "./protocol.js";

/** Stored bytes that are repacked at a time: few enough to stay in the processor's cache. */
const PIECE_BYTES = 2 ** 18;

let stored = new Uint8Array(0);

serveRequests<Request, Answers>(async ({ packing, rows, length, buffer }, answer) => {
  // The result takes the place of the stored rows, and may be the longer.
  if (stored.length < length) stored = new Uint8Array(length);
  stored.set(new Uint8Array(buffer, 0, length));
  const rowBytes = length / rows;
  const step = TILE_ROWS * Math.ceil(PIECE_BYTES / packing.tileBytes);
  let end = 0;
  for (let first = 0; first < rows; first += step) {
    const count = Math.min(step, rows - first);
    const piece = stored.subarray(first * rowBytes, (first + count) * rowBytes);
    end += packRows(packing, piece, count, new Uint8Array(buffer, end)).length;
  }
  answer({ buffer, length: end }, [buffer]);
});
