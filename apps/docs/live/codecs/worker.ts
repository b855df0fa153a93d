import { expose } from "comlink";
import { scoreAll, study } from "./study.js";

const api = { study, scoreAll };

export type CodecsApi = typeof api;
expose(api);
