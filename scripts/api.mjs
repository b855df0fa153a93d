// Writes a report of each package's public API to packages/*/api/, so that a change to it shows in review.
// With --check, it writes nothing and fails if a report is out of date. It reads the built declarations.
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { CompilerState, Extractor, ExtractorConfig } from "@microsoft/api-extractor";

const isCheck = process.argv.includes("--check");
const scratch = mkdtempSync(join(tmpdir(), "plumbline-api-"));
const QUIET = { default: { logLevel: "none" } };

function configsOf(name) {
  const folder = resolve("packages", name);
  const manifest = join(folder, "package.json");
  const { exports = {} } = JSON.parse(readFileSync(manifest, "utf8"));
  const entries = Object.entries(exports).filter(([entry]) => !entry.startsWith("./internal"));
  return entries.map(([entry, { types }]) => {
    const reportFolder = join(folder, "api");
    mkdirSync(reportFolder, { recursive: true });
    const configObject = {
      projectFolder: folder,
      mainEntryPointFilePath: join(folder, types),
      compiler: { overrideTsconfig: { compilerOptions: { module: "nodenext", target: "es2023", types: ["node"] } } },
      apiReport: {
        enabled: true,
        reportFolder,
        reportTempFolder: scratch,
        reportFileName: entry === "." ? name : entry.slice("./".length),
        // A type that an export mentions can break its users too.
        includeForgottenExports: true,
      },
      newlineKind: "lf",
      messages: { extractorMessageReporting: QUIET, tsdocMessageReporting: QUIET },
    };
    return ExtractorConfig.prepare({ configObject, packageJsonFullPath: manifest });
  });
}

const configs = readdirSync("packages").flatMap(configsOf);
const additionalEntryPoints = configs.map((config) => config.mainEntryPointFilePath);
const compilerState = CompilerState.create(configs[0], { additionalEntryPoints });
const messageCallback = (message) => {
  message.handled = message.logLevel === "info";
};
const options = { compilerState, localBuild: !isCheck, printApiReportDiff: isCheck, messageCallback };
const failures = configs.filter((config) => !Extractor.invoke(config, options).succeeded);
rmSync(scratch, { recursive: true });
if (failures.length > 0) {
  console.error("The public API differs from its reports. If that is meant, run `npm run api` and commit them.");
  process.exit(1);
}
