import type { Capabilities } from "@plumbline/executor/backends";
import { interpret, type Program } from "@plumbline/ir";
import type { Case, Shape } from "../../src/cases/define.js";
import { Random } from "../../src/cases/random.js";
import type { CaseResult } from "../../src/results.js";
import { givenFor, planFor } from "../../src/run/rig.js";
import { runShape } from "../../src/run/run.js";
import { interpretedSubject } from "../../src/subjects/subject.js";
import { OPERATORS, type OperatorName } from "./operators.js";
import { mutate, sitesOf } from "./sites.js";

/** Most dispatches end within this, and so spare the run of the unchanged kernel. */
const QUICK_STEPS = 50_000;
/** Which of a use's cases each round tries. */
const ROUNDS = [
  [0, 2],
  [2, 8],
  [8, Infinity],
];

export interface Mutant {
  readonly id: string;
  readonly kernel: string;
  readonly operator: OperatorName;
  readonly site: string;
}

/** One program as a device gets it for a shape, and the cases that dispatch it. */
export interface Use {
  readonly capabilities: Capabilities;
  readonly shape: Shape;
  readonly program: Program;
  readonly cases: Set<Case>;
}

/** Finds which cases dispatch which programs, without running any. */
export async function usesOf(capabilities: Capabilities, original: Shape): Promise<Use[]> {
  const model = original.model();
  const shape = { ...original, model: () => model };
  const uses = new Map<Program, Use>();
  let current: Case;
  const backend = interpretedSubject(capabilities, (program, inputs) => {
    if (!uses.has(program)) uses.set(program, { capabilities, shape, program, cases: new Set() });
    uses.get(program)?.cases.add(current);
    const bindings = program.buffers.filter(({ access }) => access !== "workgroup");
    const outputs = inputs.filter((_, index) => bindings[index].access === "read_write") as Uint8Array<ArrayBuffer>[];
    return { outputs, hazards: [], steps: 0 };
  }).backend(shape.settings.binding);
  const runner = await backend.load(planFor(backend, model.graph, shape.settings), model.read);
  for (current of shape.cases) {
    for (const spans of current.script()) await runner.step({ spans, read: [], given: givenFor(runner.plan, spans) });
  }
  await runner.dispose();
  return [...uses.values()];
}

/** Every mutant of these programs, with the uses that it changes. */
export function mutantsOf(uses: readonly Use[]): Map<string, Mutant & { uses: Use[] }> {
  const mutants = new Map<string, Mutant & { uses: Use[] }>();
  for (const use of uses) {
    for (const operator of Object.keys(OPERATORS) as OperatorName[]) {
      for (const site of sitesOf(use.program, OPERATORS[operator])) {
        const kernel = use.program.name;
        const id = `${kernel}: ${operator}: ${site}`;
        if (!mutants.has(id)) mutants.set(id, { id, kernel, operator, site, uses: [] });
        mutants.get(id)?.uses.push(use);
      }
    }
  }
  return mutants;
}

/** Ranks by a hash of the seed and the id, so that an edit to one kernel leaves the rest of a sample as it was. */
export function sampleOf<T extends { id: string }>(items: Iterable<T>, count: number, seed: string): T[] {
  const ranked = [...items].map((item) => ({ item, rank: new Random(`${seed} ${item.id}`).uniform() }));
  return ranked
    .sort((a, b) => a.rank - b.rank)
    .slice(0, count)
    .map(({ item }) => item);
}

/** Interprets the mutant in place of its kernel. It counts as hung once it takes ten times the kernel's steps. */
export function mutated({ kernel, operator, site }: Omit<Mutant, "id">): typeof interpret {
  const changed = new Map<Program, Program>();
  return (program, inputs, options) => {
    if (program.name !== kernel) return interpret(program, inputs, options);
    const mutant = changed.get(program) ?? mutate(program, OPERATORS[operator], (each) => each === site);
    changed.set(program, mutant);
    try {
      return interpret(mutant, inputs, { ...options, maxSteps: QUICK_STEPS });
    } catch (error) {
      if ((error as { code?: string }).code !== "step-budget") throw error;
      return interpret(mutant, inputs, { ...options, maxSteps: 10 * interpret(program, inputs, options).steps });
    }
  };
}

/** The first case that the mutant fails. A few cases of every use are tried before all of any. */
export async function catcherOf(mutant: Mutant, uses: readonly Use[]): Promise<CaseResult | undefined> {
  const execute = mutated(mutant);
  for (const [from, to] of ROUNDS) {
    for (const { capabilities, shape, cases: all } of uses) {
      const cases = sampleOf(all, to, "cases").slice(from);
      if (cases.length === 0) continue;
      for await (const result of runShape(interpretedSubject(capabilities, execute), { ...shape, cases })) {
        if (result.status === "failed") return result;
      }
    }
  }
  return undefined;
}
