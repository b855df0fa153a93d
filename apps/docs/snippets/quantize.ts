import { compareModels } from "@plumbline/llm/compare";
import { quantizeModel } from "@plumbline/llm/quantize";

const source = "HuggingFaceTB/SmolLM2-135M-Instruct";
const { bytes } = await quantizeModel(source, { out: "small.gguf", type: "q4_0" });

const text = "A plumb line is a weight on a string, and it shows which way is down. ".repeat(8);
const { models } = await compareModels({ base: { source }, models: [{ source: "small.gguf" }], text, context: 64 });
console.log(bytes, models[0].kl.value, models[0].kl.error);
