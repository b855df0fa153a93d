import { hermes } from "./hermes.js";
import { lfm2 } from "./lfm2.js";
import { llama } from "./llama.js";
import { mistral, mistralListed } from "./mistral.js";
import { nemotron } from "./nemotron.js";
import { phi } from "./phi.js";
import { xml } from "./xml.js";

/** Where two recognize a template, the first is right. */
export const SYNTAXES = { xml, hermes, nemotron, mistral, mistralListed, phi, lfm2, llama };

export type SyntaxName = keyof typeof SYNTAXES;

export function syntaxOf(template: string): SyntaxName | undefined {
  return (Object.keys(SYNTAXES) as SyntaxName[]).find((name) => SYNTAXES[name].recognizes(template));
}
