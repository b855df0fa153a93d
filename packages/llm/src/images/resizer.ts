import { answerCalls } from "../workers/answer.js";
import { cut } from "./cut.js";

answerCalls(cut);
