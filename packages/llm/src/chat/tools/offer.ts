// Puts tools, calls and results where a template will print them. Control tokens have been hidden by now.
import { mapping, type Work } from "../../base/slices.js";
import { type Chat, functionsOf } from "../input.js";
import { toJson } from "../jinja/print.js";
import type { Dict } from "../jinja/values.js";
import { dictOf, isInstruction, type Turn } from "../messages.js";
import { alternating, paragraphs } from "../roles.js";
import type { ToolHabits } from "./discover.js";
import type { CallSyntax } from "./syntax.js";
import { PLAIN } from "./syntaxes.js";
import { writeCalls } from "./write.js";

function withToolsInSystemPrompt(chat: Chat, syntax: CallSyntax): Chat {
  const example = { id: "1", name: "function_name", arguments: dictOf({ parameter_name: "value" }) };
  const instructions = paragraphs(
    "You can call these functions:",
    functionsOf(chat)
      .map((tool) => toJson(tool))
      .join("\n"),
    `To call a function, answer only with:\n${writeCalls(syntax, [example])}`,
    "Its result will be in the next message. If no function is needed, answer as usual.",
  );
  const [system, ...rest] = isInstruction(chat.turns[0])
    ? chat.turns
    : [{ role: "system", content: "" }, ...chat.turns];
  return { ...chat, turns: [{ ...system, content: paragraphs(system.content, instructions) }, ...rest] };
}

function withCallsAsText({ calls, ...turn }: Turn, syntax: CallSyntax): Turn {
  if (!calls) return turn;
  return { ...turn, content: [turn.content, writeCalls(syntax, calls)].filter((text) => text).join("\n") };
}

function withResultAsUser(turn: Turn, next: Turn | undefined): Turn {
  if (turn.role !== "tool") return turn;
  const result = `${turn.answers?.name ? `The function ${turn.answers.name}` : "A function"} returned:\n${turn.content}`;
  // Without this, a small model copies its last turn, and calls the same function again.
  const request = next?.role === "tool" ? "" : "Now continue: answer in plain words if you can.";
  return { role: "user", content: paragraphs(result, request) };
}

/** Calls and results as ordinary turns, which any template takes. */
export function* flattened(turns: readonly Turn[], syntax: CallSyntax = PLAIN): Work<Turn[]> {
  return alternating(
    yield* mapping(turns, (turn, index) => withResultAsUser(withCallsAsText(turn, syntax), turns[index + 1])),
  );
}

/** Gives each call a turn of its own, followed by its result. */
function oneCallAtATime(turns: readonly Turn[]): Turn[] {
  const moved = new Set<Turn>();
  return turns.flatMap((turn, index) => {
    if (!turn.calls || turn.calls.length === 1) return moved.has(turn) ? [] : turn;
    const results = new Map<string | undefined, Turn[]>();
    for (let next = index + 1; turns[next]?.role === "tool"; next++) {
      const id = turns[next].answers?.id;
      if (!results.has(id)) results.set(id, []);
      results.get(id)?.push(turns[next]);
    }
    return turn.calls.flatMap((call, order) => {
      const result = results.get(call.id)?.splice(0, 1) ?? [];
      for (const each of result) moved.add(each);
      return [{ ...(order === 0 ? turn : { role: turn.role, content: "" }), calls: [call] }, ...result];
    });
  });
}

function withTextAsReasoning(turn: Turn): Turn {
  if (!turn.calls || !turn.reasoning) return turn;
  return { ...turn, content: "", reasoning: paragraphs(turn.reasoning, turn.content) };
}

function* fitCalls(given: readonly Turn[], habits: ToolHabits): Work<readonly Turn[]> {
  const { shape, syntax = PLAIN, printsResults } = habits;
  const hasCalls = given.some(({ calls }) => calls);
  if (!hasCalls && (printsResults || !given.some(({ role }) => role === "tool"))) return given;
  // A model that was not trained to call tools does not know their role either.
  if (!printsResults || (!shape && syntax === PLAIN)) return yield* flattened(given, syntax);
  if (!shape) {
    const role = syntax.resultRole ?? "tool";
    return yield* mapping(given, (turn) => (turn.role === "tool" ? { ...turn, role } : withCallsAsText(turn, syntax)));
  }
  const turns = habits.takesTextAndReasoning ? given : given.map(withTextAsReasoning);
  return habits.printsParallelCalls ? turns : oneCallAtATime(turns);
}

export function* fitTools(chat: Chat, habits: ToolHabits): Work<Chat> {
  const fitted = { ...chat, turns: yield* fitCalls(chat.turns, habits), shape: { ...chat.shape, ...habits.shape } };
  if (!chat.tools) return fitted;
  return habits.place?.(fitted) ?? withToolsInSystemPrompt(fitted, habits.syntax ?? PLAIN);
}

/** Some templates fail on a tool with no description. */
export function withDescriptions(chat: Chat): Chat {
  const described = (tool: Dict): Dict => new Map([...dictOf({ name: "", description: "" }), ...tool]);
  const tools = functionsOf(chat).map((tool) => dictOf({ type: "function", function: described(tool) }));
  return chat.tools ? { ...chat, tools } : chat;
}
