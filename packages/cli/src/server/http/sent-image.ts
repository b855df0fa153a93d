import { z } from "zod";
import { ApiError, quote } from "./api-error.js";
import { invalid } from "./parameters.js";

const DATA_URL = /^data:[^,]{0,200};base64,/i;
const ADDRESS = /^[a-z][a-z0-9+.-]{0,30}:/i;

/** For anything that names an image, where the request should hold it. */
export function notSent(at: string, what: string): ApiError {
  const problem = `${at} is ${what}, and this server fetches no address and reads no file.`;
  return new ApiError("invalid_value", problem, "send the image itself, in base64.", at);
}

/** The text of a field that holds an image. It has a type of its own so that a body's size can be told without it. */
export class SentImage {
  constructor(readonly text: string) {}

  /** The bytes of a `data:` URL or, where the API has that, of bare base64. The model checks them. */
  bytes(at: string, form: "url" | "base64"): Uint8Array {
    const { text } = this;
    const prefix = text.match(DATA_URL)?.[0] ?? "";
    if (prefix || (form === "base64" && !ADDRESS.test(text))) return Buffer.from(text.slice(prefix.length), "base64");
    if (/^data:/i.test(text)) throw invalid(at, "expected base64, as in data:image/png;base64,…");
    throw notSent(at, `${quote(text)}, which is not a data: URL`);
  }
}

export const SENT_IMAGE: z.ZodType<SentImage> = z.string().transform((text) => new SentImage(text));

/** How many characters the images among a request's parameters have. */
export function lengthOfImages(parameters: unknown): number {
  if (parameters instanceof SentImage) return parameters.text.length;
  if (typeof parameters !== "object" || parameters === null) return 0;
  return Object.values(parameters).reduce((sum: number, each) => sum + lengthOfImages(each), 0);
}
