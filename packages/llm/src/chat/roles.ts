// Agents send more kinds of message, in more orders, than most templates were written for.
import { isInstruction, type Turn } from "./messages.js";
import { ANSWER, FOLLOW_UP, type Probe, QUESTION, WORDS } from "./probe.js";

export function paragraphs(...texts: (string | undefined)[]): string {
  // Unlike `join`, adding copies nothing, so that merging many turns takes linear time.
  return texts.reduce<string>((all, text = "") => (all && text ? `${all}\n\n${text}` : all + text), "");
}

function merged(first: Turn, second: Turn): Turn {
  return {
    ...first,
    ...second,
    content: paragraphs(first.content, second.content),
    reasoning: paragraphs(first.reasoning, second.reasoning) || undefined,
    fields: new Map([...(first.fields ?? []), ...(second.fields ?? [])]),
  };
}

/** Whether a template prints an instruction in this role: as the first message, after another, and within the chat. */
function placesOf(role: string): (probe: Probe) => Promise<{ first: boolean; second: boolean; later: boolean }> {
  const [opening, sample] = [
    { role: "system", content: WORDS.first },
    { role, content: WORDS.second },
  ];
  return async (probe) => ({
    first: role === "system" || (await probe.prints({ turns: [sample, QUESTION] }, WORDS.second)),
    second: await probe.prints({ turns: [opening, sample, QUESTION] }, WORDS.first, WORDS.second),
    later: await probe.prints({ turns: [opening, QUESTION, ANSWER, sample, FOLLOW_UP] }, WORDS.first, WORDS.second),
  });
}

const PLACES: Readonly<Record<string, ReturnType<typeof placesOf>>> = {
  system: placesOf("system"),
  developer: placesOf("developer"),
};

/**
 * Moves the instructions that a template would drop or refuse. Those that open the chat become one system message. A
 * later one becomes a user's, so that it stays where it was given and the prompt before it stays cached.
 */
export async function fitInstructions(turns: readonly Turn[], probe: Probe): Promise<readonly Turn[]> {
  if (!turns.some((turn, index) => isInstruction(turn) && (index > 0 || turn.role !== "system"))) return turns;
  const opening = turns.findIndex((turn) => !isInstruction(turn));
  const roleAt = async (place: "first" | "second" | "later", turn: Turn): Promise<string | undefined> => {
    for (const role of [turn.role, "system"]) if ((await probe.ask(PLACES[role]))[place]) return role;
    return undefined;
  };
  const fitted: Turn[] = [];
  for (const [index, turn] of turns.entries()) {
    const place = index === 0 ? "first" : opening < 0 || index < opening ? "second" : "later";
    const role = isInstruction(turn) ? await roleAt(place, turn) : turn.role;
    if (role !== undefined || place === "later") fitted.push({ ...turn, role: role ?? "user" });
    else fitted.push(merged(fitted.pop() as Turn, { ...turn, role: "system" }));
  }
  return fitted;
}

/** For templates that insist on roles that take turns, or on an answer that says something. */
export function alternating(turns: readonly Turn[]): Turn[] {
  const fitted: Turn[] = [];
  for (const turn of turns) {
    const last = fitted.at(-1);
    if (turn.role === "assistant" && turn.content === "" && !turn.calls) continue;
    if (last?.role === turn.role && turn.role !== "tool" && !last.calls) fitted[fitted.length - 1] = merged(last, turn);
    else fitted.push(turn);
  }
  return fitted;
}

/** For templates that have no system role. */
export function withoutSystem(turns: readonly Turn[]): Turn[] {
  return alternating(turns.map((turn) => (isInstruction(turn) ? { ...turn, role: "user" } : turn)));
}
