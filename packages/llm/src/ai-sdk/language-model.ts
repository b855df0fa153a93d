import type { LanguageModelV3, LanguageModelV3StreamPart } from "@ai-sdk/provider";
import type { Generation } from "../generation/result.js";
import { type ModelHandle, PROVIDER, requestOf } from "./request.js";
import { contentOf, endingOf, StreamParts } from "./response.js";

/** The parts are queued as they come, so a stream that its reader forgets still ends, and frees its pages. */
async function pump(
  generation: Generation,
  stream: ReadableStreamDefaultController<LanguageModelV3StreamPart>,
): Promise<void> {
  const parts = new StreamParts();
  for await (const chunk of generation) for (const part of parts.of(chunk)) stream.enqueue(part);
  for (const part of parts.end(await generation.collect())) stream.enqueue(part);
}

export function languageModel(handle: ModelHandle): LanguageModelV3 {
  return {
    specificationVersion: "v3",
    provider: PROVIDER,
    modelId: handle.id,
    // Keeps the SDK from fetching an address that a message names, which may be a stranger's.
    supportedUrls: { "*": [/^/] },

    async doGenerate(call) {
      const { messages, options, warnings } = requestOf(call);
      const model = await handle.get(options.signal);
      const result = await model.chat(messages, options).collect();
      return { content: contentOf(result), ...endingOf(result), warnings };
    },

    async doStream(call) {
      const { messages, options, warnings } = requestOf(call);
      const model = await handle.get(options.signal);
      const cancel = new AbortController();
      const signal = options.signal ? AbortSignal.any([options.signal, cancel.signal]) : cancel.signal;
      const stream = new ReadableStream<LanguageModelV3StreamPart>({
        async start(controller) {
          controller.enqueue({ type: "stream-start", warnings });
          try {
            await pump(model.chat(messages, { ...options, signal }), controller);
          } catch (error) {
            // The SDK knows an abort by a stream that fails, and tells `onError` of an error part.
            if (signal.aborted) return controller.error(error);
            controller.enqueue({ type: "error", error });
          }
          controller.close();
        },
        cancel: (reason) => cancel.abort(reason),
      });
      return { stream };
    },
  };
}
