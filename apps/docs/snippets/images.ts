import { readFile } from "node:fs/promises";
import { loadModel } from "@plumbline/llm";

const model = await loadModel("HuggingFaceTB/SmolVLM-256M-Instruct");
const image = await readFile("photo.jpg");
const answer = model.chat(
  [
    {
      role: "user",
      content: [
        { type: "image", image },
        { type: "text", text: "What is in this photo?" },
      ],
    },
  ],
  { maxTokens: 50 },
);
for await (const { text } of answer) process.stdout.write(text);
