// Installs and builds whatever is missing or stale, so that `npm start` and `npm test` work in a fresh clone.
import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";

// `bundle` leaves out the type declarations, which running does not need.
const [task = "bundle"] = process.argv.slice(2);
const root = new URL("..", import.meta.url);
const modified = (path) => statSync(new URL(path, root), { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** Shows a command's output only if it fails: stdout belongs to the model's answer. */
function quietly(command) {
  const env = { ...process.env, TURBO_TELEMETRY_DISABLED: "1", TURBO_NO_UPDATE_NOTIFIER: "1" };
  const { status, stdout, stderr } = spawnSync(command, { cwd: root, env, shell: true, encoding: "utf8" });
  if (status === 0) return;
  console.error(`${stdout}${stderr}\n\`${command}\` failed.`);
  process.exit(1);
}

if (modified("node_modules/.package-lock.json") < modified("package-lock.json")) {
  console.error("Installing dependencies…");
  quietly("npm ci --include=dev");
}
if (!modified("packages/cli/dist/plumb.js")) console.error("Building…");
quietly(`npx turbo run ${task} --output-logs=errors-only`);
