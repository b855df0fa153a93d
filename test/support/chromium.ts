import { type BrowserContext, chromium } from "playwright-core";
import which from "which";

/** Without these, Chromium calls its maker's servers at every start. */
const OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

function findChromium(): string | undefined {
  const names = process.env.CHROMIUM ? [process.env.CHROMIUM] : ["chromium", "chromium-browser", "google-chrome"];
  const path = names.map((name) => which.sync(name, { nothrow: true })).find((found) => found !== null);
  if (!path && process.env.PLUMBLINE_REQUIRE_CHROMIUM) {
    throw new Error(`PLUMBLINE_REQUIRE_CHROMIUM is set, but there is no ${names.join(" or ")} on the path.`);
  }
  return path;
}

const executablePath = findChromium();

/** `CHROMIUM` names the browser where it is not on the path under a usual name. */
export const hasChromium: boolean = executablePath !== undefined;

export type ChromiumOptions = NonNullable<Parameters<typeof chromium.launchPersistentContext>[1]> & {
  /** `true` gives pages SwiftShader, a software adapter. Otherwise `requestAdapter` finds none. */
  readonly webgpu?: boolean;
};

/** A headless Chromium on a new profile, which `close` removes. It is on disk, since a private one has little room. */
export function launchChromium({
  webgpu = false,
  args = [],
  ...options
}: ChromiumOptions = {}): Promise<BrowserContext> {
  const graphics = webgpu ? ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"] : ["--disable-gpu"];
  return chromium.launchPersistentContext("", {
    executablePath,
    // Chromium does not start with its sandbox as root.
    chromiumSandbox: process.getuid?.() !== 0,
    args: [...OFFLINE, ...graphics, ...args],
    ...options,
  });
}
