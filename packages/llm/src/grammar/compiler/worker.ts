import { answerCalls } from "../../workers/answer.js";
import { compileSchema } from "./compile.js";

answerCalls(compileSchema);
