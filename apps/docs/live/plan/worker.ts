import { type LoadOptions, type ModelSource, planModel } from "@plumbline/llm";
import { expose } from "comlink";

const api = {
  plan: (source: ModelSource, options: LoadOptions): ReturnType<typeof planModel> =>
    planModel(source, { ...options, onNotice() {} }),
};

export type PlanApi = typeof api;
expose(api);
