import type { Node, NodeOf } from "@plumbline/ir";
import { type Pipeline, pipelineOf } from "@plumbline/vocab";
import { declareEmulation, type Emulation, emulationOf, SCALE_KINDS, scalesByExpert } from "../../backend/emulation.js";
import { cell, type Site } from "../context/site.js";
import { quantizedRowBytes } from "../values.js";
import { bindInt13 } from "./int13.js";
import { bindInt15 } from "./int15.js";
import type { RowTask } from "./kernel.js";

type ActQuant = NodeOf<"act_quant">;

export function declareActQuant(node: Node): Pipeline[] {
  const own = (["int8/g32", "int15/g32", "int13/g128"] as const).map((output) =>
    pipelineOf(`act_quant:${output}`, { compute: "f32", output }),
  );
  return [...own, ...declareEmulation(node)];
}

/** A matmul takes a quantized row whole, and each expert's input is such a row. */
function bindInt8({ name, inputs, width, length }: ActQuant, site: Site): RowTask {
  const [y, x] = [site.place(name), site.place(inputs[0])];
  const runBytes = quantizedRowBytes(length);
  return (_, row) => {
    for (let run = 0; run * length < width; run++) {
      site.wasm.quantizeRow(cell(y, row) + run * runBytes, cell(x, row, run * length), length);
    }
  };
}

function bindEmulated(node: ActQuant, { grid, scale, group }: Emulation, site: Site): RowTask {
  const { length, scales } = node;
  const [y, x, routes] = [node.name, ...node.inputs].map((name) => site.place(name));
  const kind = SCALE_KINDS.indexOf(scale);
  const firstScale = scales ? site.vector(scales) : 0;
  const expertOf = (row: number, run: number): number =>
    scales && scalesByExpert(node) ? Math.min(site.bank.floats(cell(routes, row, run), 1)[0], scales.columns - 1) : 0;
  return (_, row) => {
    for (let run = 0; run * length < node.width; run++) {
      const [to, from] = [cell(y, row, run * length), cell(x, row, node.share ? 0 : run * length)];
      const calibrated = firstScale + 4 * expertOf(row, run);
      site.wasm.emulateRun(
        to,
        from,
        length,
        group,
        kind,
        calibrated,
        grid.mantissaBits,
        grid.smallestNormal,
        grid.largest,
      );
    }
  };
}

export function bindActQuant(node: ActQuant, site: Site): RowTask {
  if (node.op === "act_quant:int15/g32") return bindInt15(node, site);
  if (node.op === "act_quant:int13/g128") return bindInt13(node, site);
  const emulation = emulationOf(node);
  return emulation ? bindEmulated(node, emulation, site) : bindInt8(node, site);
}
