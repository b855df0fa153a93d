import { answerCalls } from "../workers/answer.js";
import { runTemplate } from "./template.js";

answerCalls((call: Parameters<typeof runTemplate>) => runTemplate(...call));
