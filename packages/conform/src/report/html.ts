import { suiteOf } from "../cases/index.js";
import { type CaseResult, ratioOf } from "../results.js";
import type { Report, Tally } from "./report.js";

const STYLE = `
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1.5rem; }
dd { margin: 0; }
details { border-top: 1px solid #8884; }
summary { display: grid; grid-template-columns: 1fr 1fr 12rem; padding: 0.3rem 0; cursor: pointer; }
summary b::before { content: "▸ "; }
[open] summary b::before { content: "▾ "; }
table { width: 100%; margin-bottom: 1rem; border-collapse: collapse; font-size: 13px; }
th, td { padding: 0.1rem 0.5rem; text-align: left; white-space: nowrap; }
td:first-child { white-space: normal; overflow-wrap: anywhere; }
.passed { color: light-dark(#176b2c, #6fdc8c); }
.failed { color: light-dark(#b3261e, #ff8a80); }
.unsupported { color: light-dark(#7a5900, #f1c21b); }`;

function escaped(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

function counts(tally: Tally): string {
  const statuses = (["passed", "failed", "unsupported"] as const).filter((status) => tally[status] > 0);
  return statuses.map((status) => `<span class="${status}">${tally[status]} ${status}</span>`).join(", ");
}

function gauge(ratio: number): string {
  const meter = `<meter value="${Math.min(ratio, 1)}" low="0.999" high="0.999" optimum="0"></meter>`;
  return `${meter} ${ratio.toPrecision(2)}`;
}

function caseRow({ id, status, reason, checked, worst }: CaseResult): string {
  const why = reason ? `<div class="${status}">${escaped(reason)}</div>` : "";
  const cells = [
    `<code>${escaped(id)}</code>${why}`,
    `<span class="${status}">${status}</span>`,
    checked,
    worst?.error.toExponential(1) ?? "",
    worst?.bound.toExponential(1) ?? "",
    worst ? gauge(ratioOf(worst)) : "",
  ];
  return `<tr>${cells.map((cell) => `<td>${cell}</td>`).join("")}</tr>`;
}

function caseTable(cases: readonly CaseResult[]): string {
  const head = ["case", "result", "values", "error", "bound", "error / bound"].map((name) => `<th>${name}</th>`);
  return `<table><tr>${head.join("")}</tr>\n${cases.map(caseRow).join("\n")}</table>`;
}

function facts({ adapter, versions }: Report): string {
  const device = adapter && {
    adapter: adapter.device || adapter.name,
    driver: adapter.driver,
    features: adapter.features.join(", "),
  };
  const entries = Object.entries({ ...device, ...versions });
  return entries.map(([name, value]) => `<dt>${escaped(name)}</dt><dd>${escaped(value)}</dd>`).join("\n");
}

/** One page that loads nothing and runs no script. */
export function reportHtml(report: Report): string {
  const title = `Plumbline conformance: ${escaped(report.backend)}`;
  const failures = report.cases.filter(({ status }) => status === "failed");
  const suites = report.suites.map((tally) => {
    const summary = `<b>${escaped(tally.suite)}</b><span>${counts(tally)}</span><span>${gauge(tally.worstRatio)}</span>`;
    const cases = report.cases.filter(({ id }) => suiteOf(id) === tally.suite);
    return `<details><summary>${summary}</summary>${caseTable(cases)}</details>`;
  });
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title>
<style>${STYLE}</style>
<h1>${title}</h1>
<p>${counts(report)}</p>
<dl>${facts(report)}</dl>
${failures.length > 0 ? `<h2>Failures</h2>${caseTable(failures)}` : ""}
<h2>Suites</h2>
<p>A bar is the largest error as a share of its bound. Above 1 is a failure.</p>
${suites.join("\n")}
</html>
`;
}
