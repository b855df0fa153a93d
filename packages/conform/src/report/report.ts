import { version } from "../../package.json";
import { suiteOf } from "../cases/index.js";
import { type CaseResult, ratioOf } from "../results.js";
import type { AdapterFacts, Subject } from "../subjects/subject.js";

export interface Tally {
  readonly passed: number;
  readonly failed: number;
  readonly unsupported: number;
  /** The largest error over its bound. In JSON it is `null` where the bound was 0 and the error was not. */
  readonly worstRatio: number;
}

export interface Report extends Tally {
  readonly version: 1;
  readonly backend: string;
  readonly adapter: AdapterFacts | null;
  readonly versions: Readonly<Record<string, string>>;
  readonly suites: readonly (Tally & { readonly suite: string })[];
  readonly cases: readonly CaseResult[];
}

function tally(results: readonly CaseResult[]): Tally {
  const count = (status: CaseResult["status"]): number => results.filter((result) => result.status === status).length;
  return {
    passed: count("passed"),
    failed: count("failed"),
    unsupported: count("unsupported"),
    worstRatio: results.reduce((most, { worst }) => Math.max(most, ratioOf(worst)), 0),
  };
}

/** `versions` adds to this package's own: the runtime's, say. */
export function reportOf(subject: Subject, cases: readonly CaseResult[], versions: Report["versions"] = {}): Report {
  const suites = [...new Set(cases.map(({ id }) => suiteOf(id)))];
  return {
    version: 1,
    backend: subject.name,
    ...tally(cases),
    adapter: subject.adapter ?? null,
    versions: { "@plumbline/conform": version, ...versions },
    suites: suites.map((suite) => ({ suite, ...tally(cases.filter(({ id }) => suiteOf(id) === suite)) })),
    cases,
  };
}
