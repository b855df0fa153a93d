import { loadModel } from "@plumbline/llm";
import { z } from "zod";

const schema = z.object({ city: z.string().max(40), country: z.string().max(40), coastal: z.boolean() });

const model = await loadModel();
const question = { role: "user", content: "Describe Paris in JSON: city, country, coastal." };
const { object, finishReason } = await model.chat([question], { schema }).collect();
console.log(object ? `${object.city} is in ${object.country}.` : `No value: ${finishReason}.`);
