import { fileURLToPath } from "node:url";
import { execa } from "execa";

export const ROOT: string = fileURLToPath(new URL("../..", import.meta.url));

/** What `npm run` and Vitest add would make a user's project act as if it were in the checkout. */
const inherited = Object.entries(process.env).filter(
  ([name]) => !/^(npm_(config_local_prefix|package|lifecycle)|NODE_ENV$|VITEST|TEST$|INIT_CWD$)/i.test(name),
);

/** Runs a command as a user would, with nothing reported to any tool's maker. */
export const run = execa({
  preferLocal: true,
  extendEnv: false,
  env: {
    ...Object.fromEntries(inherited),
    DO_NOT_TRACK: "1",
    DENO_NO_UPDATE_CHECK: "1",
    NEXT_TELEMETRY_DISABLED: "1",
    TURBO_TELEMETRY_DISABLED: "1",
    npm_config_audit: "false",
    npm_config_fund: "false",
    npm_config_prefer_offline: "true",
    npm_config_update_notifier: "false",
  },
});
