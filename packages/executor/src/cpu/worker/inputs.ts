import type { Rope } from "@plumbline/ir";
import { pagesFor } from "../../backend/backend.js";
import { blockTableOf } from "../../backend/pools.js";
import { anglesOf, magnitudeOf } from "../../backend/rows.js";
import { tableAt } from "../addresses.js";
import type { Bank } from "../context/bank.js";
import type { Phase } from "../context/team.js";
import { turnsBytes } from "../values.js";

function fillTurns({ pairing }: Rope, angles: readonly number[], magnitude: number, turns: Float32Array): void {
  const pairs = angles.length;
  for (let pair = 0; pair < pairs; pair++) {
    const first = pairing === "half" ? pair : 2 * pair;
    const second = pairing === "half" ? pair + pairs : first + 1;
    const angle = angles[pair];
    const sine = magnitude * Math.sin(angle);
    turns[first] = turns[second] = magnitude * Math.cos(angle);
    turns[2 * pairs + first] = -sine;
    turns[2 * pairs + second] = sine;
  }
}

/** Writes into every bank what its kernels read about a step: each span's block tables, and each row's turns. */
export function inputsPhase(banks: readonly Bank[]): Phase {
  const { workspace } = banks[0];
  const tables = Object.values(workspace.turns).map(({ rope, at }) => ({
    rope,
    at,
    row: new Float32Array(turnsBytes(rope) / 4),
  }));
  return {
    items: (batch) => batch.tokens.length,
    run(batch, first, end) {
      for (const { index, span, spanIndex, position } of batch.tokens.slice(first, end)) {
        for (const pool of position === span.position ? workspace.pools : []) {
          const pages = blockTableOf(span, pool).slice(0, pagesFor(position + span.tokens.length));
          for (const bank of banks) {
            const offsets = pages.map((page) => bank.pageOffsets[pool][page]);
            bank.integers(tableAt(workspace, spanIndex, pool), pages.length).set(offsets);
          }
        }
        for (const { rope, at, row } of tables) {
          fillTurns(rope, anglesOf(rope, span, position), magnitudeOf(rope, span, position), row);
          for (const bank of banks) bank.floats(at + index * row.byteLength, row.length).set(row);
        }
      }
    },
  };
}
