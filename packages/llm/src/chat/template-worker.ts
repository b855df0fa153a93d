import { answerCalls } from "../workers/answer.js";
import { renderTemplate, type Variables } from "./template.js";

answerCalls(([source, variables]: [string, Variables]) => renderTemplate(source, variables, Number.POSITIVE_INFINITY));
