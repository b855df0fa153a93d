import { loadModelInWorker } from "@plumbline/llm/worker";
import { generate } from "./generate.js";

/** Puts the tokens on the page, from the page's own thread and then from a worker, or what went wrong. */
export async function show() {
  const source = new URLSearchParams(location.search).get("model");
  const output = document.createElement("output");
  const answers = [await generate(source).catch(String), await generate(source, loadModelInWorker).catch(String)];
  output.textContent = answers.join(" ");
  document.body.append(output);
}
