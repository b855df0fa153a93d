import { tinyModelUrl } from "../tiny-model.js";

export const MODELS = {
  toy: {
    name: "The toy",
    label: "Toy, bundled",
    about: "A 0.4 MB toy that recites a dozen answers about Plumbline. It runs in this tab.",
    questions: ["What happens if the GPU dies?", "What is Plumbline?", "Tell me a story."],
    source: tinyModelUrl,
    quant: "none",
  },
  real: {
    name: "SmolLM2",
    label: "SmolLM2, 270 MB",
    about: "SmolLM2-135M-Instruct. Your first message downloads it from Hugging Face. It runs in this tab.",
    questions: ["Why is the sky blue?", "Write a short story about a builder."],
    source: (): string => "HuggingFaceTB/SmolLM2-135M-Instruct",
    quant: "q8_0",
  },
  vision: {
    name: "SmolVLM",
    label: "SmolVLM, sees, 515 MB",
    about:
      "SmolVLM-256M-Instruct. Drop or paste an image, and ask about it. Your first message downloads the model from Hugging Face.",
    questions: [],
    source: (): string => "HuggingFaceTB/SmolVLM-256M-Instruct",
    quant: "q8_0",
  },
};

export type ModelName = keyof typeof MODELS;
