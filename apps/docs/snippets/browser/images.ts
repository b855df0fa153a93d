import { loadModelInWorker } from "@plumbline/llm/worker";

const model = await loadModelInWorker("HuggingFaceTB/SmolVLM-256M-Instruct", { imageTokens: 320 });

document.addEventListener("paste", async ({ clipboardData }) => {
  const image = clipboardData?.files[0];
  if (!image) return;
  const answer = model.chat(
    [
      {
        role: "user",
        content: [
          { type: "image", image },
          { type: "text", text: "What is this?" },
        ],
      },
    ],
    { maxTokens: 50 },
  );
  for await (const { text } of answer) document.body.append(text);
});
