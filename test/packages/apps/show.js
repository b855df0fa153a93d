import { generate } from "./generate.js";

/** Puts the tokens on the page, or what went wrong. */
export async function show() {
  const output = document.createElement("output");
  output.textContent = await generate(new URLSearchParams(location.search).get("model")).catch(String);
  document.body.append(output);
}
