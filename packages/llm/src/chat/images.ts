// Images on their way through a chat template. Until it runs, each is a mark in its turn's text, so that turns can be
// merged and moved like any others.
import { LlmError, quote } from "../base/errors.js";
import type { Work } from "../base/slices.js";
import type { OpenImage } from "../images/images.js";
import type { Processor } from "../images/read-processor.js";
import { splitAtMarks } from "../text/control-guard.js";
import type { Tokenizer } from "../text/tokenizer.js";
import type { Chat } from "./input.js";
import { dictOf, type Turn } from "./messages.js";

/** An image in a prompt, with the position of each of its tiles. */
export interface PlacedImage {
  readonly image: OpenImage;
  readonly positions: readonly number[];
}

function withParts(turn: Turn): Turn {
  const pieces = splitAtMarks(turn.content);
  if (pieces.length === 1) return turn;
  const parts = pieces.flatMap((text) =>
    typeof text === "number" ? dictOf({ type: "image" }) : text === "" ? [] : dictOf({ type: "text", text }),
  );
  return { ...turn, parts };
}

function withPlaceholders(turn: Turn, { placeholder, printed = placeholder }: Processor): Turn {
  const content = splitAtMarks(turn.content).map((piece) => (typeof piece === "number" ? printed : piece));
  return { ...turn, content: content.join("") };
}

/**
 * The chat with its images as parts, which is what transformers gives. For a template that would lose some, such as
 * those in a tool's result, they are then placeholders in the text: first outside the user's turns, and then in all.
 */
export function formsWithImages(chat: Chat, processor: Processor): Chat[] {
  return [() => true, (role: string) => role === "user", () => false].map((takesParts) => ({
    ...chat,
    turns: chat.turns.map((turn) => (takesParts(turn.role) ? withParts(turn) : withPlaceholders(turn, processor))),
  }));
}

/** The marks in the order that they have come to be in. */
export function marksIn({ turns }: Chat): number[] {
  return turns.flatMap(({ content }) => splitAtMarks(content).filter((piece) => typeof piece === "number"));
}

function idOf(text: string, tokenizer: Tokenizer): number | undefined {
  const ids = tokenizer.encode(text).filter((id) => id !== tokenizer.bos);
  return ids.length === 1 ? ids[0] : undefined;
}

/** Tokenizes a prompt with an image at each placeholder. A tile parts the text, as its token would. */
export function* encodingWithImages(
  prompt: string,
  images: readonly OpenImage[],
  { placeholder, imageToken }: Processor,
  tokenizer: Tokenizer,
  most = Number.POSITIVE_INFINITY,
): Work<{ tokens: number[]; images: PlacedImage[] }> {
  const placeholderId = idOf(placeholder, tokenizer);
  if (placeholderId === undefined) {
    const problem = `The tokenizer has no token ${quote(placeholder)}, which this model's images need.`;
    throw new LlmError(
      "unsupported-tokenizer",
      problem,
      "use the tokenizer, or the mmproj, that belongs to the model.",
    );
  }
  // Some GGUFs leave out a token that has no embedding. Its id is never read.
  const filler = idOf(imageToken, tokenizer) ?? placeholderId;
  const tokens: number[] = [];
  function* append(text: string): Work<void> {
    const frame = tokens.length === 0 ? "prompt" : "none";
    for (const id of yield* tokenizer.encoding(text, { guarded: true, frame, most: most - tokens.length }))
      tokens.push(id);
  }

  const between = prompt.split(placeholder);
  const placed: PlacedImage[] = [];
  let text = between[0];
  for (const [index, image] of images.entries()) {
    const positions: number[] = [];
    for (const [tile, length] of image.lengths.entries()) {
      yield* append(text + image.texts[tile]);
      positions.push(tokens.length);
      for (let count = 0; count < length; count++) tokens.push(filler);
      text = "";
    }
    placed.push({ image, positions });
    text = image.texts[image.lengths.length] + between[index + 1];
  }
  yield* append(text);
  return { tokens, images: placed };
}
