import type { Rope } from "@plumbline/ir";
import { PAGE_TOKENS } from "../../backend/backend.js";
import type { Bank } from "../context/bank.js";
import type { Phase } from "../context/team.js";
import { turnsBytes } from "../values.js";

/** The angles are taken in f64: in f32, one at position 30,000 would be off in its third digit. */
function fillTurns({ frequencies, pairing, magnitude }: Rope, position: number, turns: Float32Array): void {
  const pairs = frequencies.length;
  for (let pair = 0; pair < pairs; pair++) {
    const first = pairing === "half" ? pair : 2 * pair;
    const second = pairing === "half" ? pair + pairs : first + 1;
    const angle = position * frequencies[pair];
    const sine = magnitude * Math.sin(angle);
    turns[first] = turns[second] = magnitude * Math.cos(angle);
    turns[2 * pairs + first] = -sine;
    turns[2 * pairs + second] = sine;
  }
}

/** Writes into every bank what its kernels read about a step: each span's block table, and each row's turns. */
export function inputsPhase(banks: readonly Bank[]): Phase {
  const { tablesAt, tableBytes, turns } = banks[0].workspace;
  const tables = Object.values(turns).map(({ rope, at }) => ({
    rope,
    at,
    row: new Float32Array(turnsBytes(rope) / 4),
  }));
  return {
    items: (batch) => batch.tokens.length,
    run(batch, first, end) {
      for (const { index, span, spanIndex, position } of batch.tokens.slice(first, end)) {
        if (position === span.position) {
          const pages = span.pages.slice(0, Math.ceil((position + span.tokens.length) / PAGE_TOKENS));
          for (const bank of banks) bank.integers(tablesAt + spanIndex * tableBytes, pages.length).set(pages);
        }
        for (const { rope, at, row } of tables) {
          fillTurns(rope, position, row);
          for (const bank of banks) bank.floats(at + index * row.byteLength, row.length).set(row);
        }
      }
    },
  };
}
