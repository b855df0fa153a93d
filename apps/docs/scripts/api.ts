import { rmSync } from "node:fs";
import { join } from "node:path";
import { Application, Converter, PageEvent, ReflectionKind } from "typedoc";
import type { PluginOptions } from "typedoc-plugin-markdown";
import { SITE } from "../.vitepress/paths.js";
import type { Entry } from "./packages.js";

const MARKDOWN: Partial<PluginOptions> = {
  outputFileStrategy: "modules",
  flattenOutputFiles: true,
  hidePageHeader: true,
  hideBreadcrumbs: true,
  useCodeBlocks: true,
  expandObjects: true,
  expandParameters: true,
  useCustomAnchors: true,
  customAnchorsFormat: "curlyBrace",
  anchorPrefix: "api-",
  sanitizeComments: true,
  parametersFormat: "table",
  interfacePropertiesFormat: "table",
  classPropertiesFormat: "table",
  typeAliasPropertiesFormat: "table",
  typeDeclarationFormat: "table",
  tableColumnSettings: { hideModifiers: true, hideInherited: true, hideOverrides: true },
};

/** Sections that only repeat the signature above them. */
const RESTATEMENTS = /^#+ (Parameters|Type Parameters|Returns|Inherited from|Overrides)\n.*?(?=^#|^\*\*\*|(?!.))/gms;

/** Writes a page for each public entry, from its sources' types and comments. */
export async function writeApi(entries: readonly Entry[], out: string): Promise<void> {
  const typedoc = await Application.bootstrapWithPlugins({
    ...MARKDOWN,
    plugin: ["typedoc-plugin-markdown"],
    tsconfig: join(SITE, "scripts/tsconfig.api.json"),
    entryPoints: entries.map(({ source }) => source),
    out,
    readme: "none",
    groupOrder: ["Functions", "Classes", "*"],
    disableSources: true,
    excludeExternals: true,
    skipErrorChecking: true,
    logLevel: "Error",
  });
  typedoc.converter.on(Converter.EVENT_CREATE_DECLARATION, (context, reflection) => {
    if (reflection.kind !== ReflectionKind.Module) return;
    const file = context.getSymbolFromReflection(reflection)?.valueDeclaration?.getSourceFile().fileName ?? "";
    reflection.name =
      entries.find(({ source }) => source === join(file))?.specifier.replace("@plumbline/", "") ?? reflection.name;
  });
  typedoc.renderer.on(PageEvent.END, (page) => {
    page.contents = page.contents?.replace(RESTATEMENTS, "").replaceAll("__namedParameters", "options");
  });
  const project = await typedoc.convert();
  if (!project) throw new Error("TypeDoc could not read the packages' sources.");
  await typedoc.generateOutputs(project);
  // The sidebar is the index.
  rmSync(join(out, "README.md"));
}
