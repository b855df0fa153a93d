import { serveRequests } from "../../workers/serve.js";
import { packRows } from "../packing.js";
import type { Answers, Request } from "./protocol.js";

serveRequests<Request, Answers>(async ({ packing, rows, length, buffer }, answer) => {
  const packed = packRows(packing, new Uint8Array(buffer, 0, length), rows);
  new Uint8Array(buffer).set(packed);
  answer({ buffer, length: packed.length }, [buffer]);
});
