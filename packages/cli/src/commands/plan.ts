import type { Command } from "commander";
import { hushDawn } from "../dawn.js";
import { drawProfile } from "../draw-profile.js";
import { loadOptionsOf, type ModelFlags, withModelFlags } from "../flags.js";
import { note, report } from "../terminal.js";

interface PlanFlags extends ModelFlags {
  readonly profile?: boolean;
  readonly json?: boolean;
}

export function addPlan(plumb: Command): void {
  const plan = plumb.command("plan").description("Show each node's pipeline and kernel, from a model's headers alone.");
  withModelFlags(plan)
    .option("--profile", "load the weights too, and measure the time and bytes of each kernel")
    .option("--json", "print the plan itself")
    .action(action);
}

async function action(flags: PlanFlags): Promise<void> {
  const [{ planModel }, { drawPlan }] = await Promise.all([import("@plumbline/llm"), import("../draw-plan.js")]);
  await hushDawn(flags.backend);
  const { plan, memory, profile } = await planModel(flags.model, {
    ...loadOptionsOf(flags),
    profile: flags.profile,
    onNotice: note,
  });
  report(flags.json, { ...plan, memory, profile }, [...drawPlan(plan, memory), ...drawProfile(profile ?? [])]);
}
