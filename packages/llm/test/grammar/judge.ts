import { Ajv2020 } from "ajv/dist/2020.js";
import formats from "ajv-formats";
import type { ReplyShape } from "../../src/chat/shape.js";
import { Matcher } from "../../src/grammar/worker/matcher.js";

const ajv = formats.default(new Ajv2020({ strict: false, strictNumbers: true }));

/** The verdict of a validator that shares no code with the grammar. */
export function isValid(schema: object, json: string): boolean {
  return ajv.validate(schema, JSON.parse(json));
}

/** Whether the grammar of a shape has this as a whole answer. */
export async function accepts(shape: ReplyShape, text: string): Promise<boolean> {
  const matcher = new Matcher(shape);
  const bytes = new TextEncoder().encode(text);
  try {
    const [fits] = await matcher.allows([bytes]);
    if (fits) matcher.write(bytes);
    return fits && (await matcher.allows(["end"]))[0];
  } finally {
    matcher.close();
  }
}
