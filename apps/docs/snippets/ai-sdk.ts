import { createPlumbline } from "@plumbline/llm/ai-sdk";
import { embed, streamText } from "ai";

const plumbline = createPlumbline({ quant: "q8_0" });

const { textStream } = streamText({
  model: plumbline("HuggingFaceTB/SmolLM2-135M-Instruct"),
  prompt: "Name three rivers.",
  maxOutputTokens: 60,
});
for await (const text of textStream) process.stdout.write(text);

const { embedding } = await embed({
  model: plumbline.embeddingModel("sentence-transformers/all-MiniLM-L6-v2"),
  value: "The Danube",
});
console.log(`\n${embedding.length} dimensions`);
