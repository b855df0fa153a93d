import { join } from "node:path";

const folder = process.env.PLUMBLINE_PUBLIC_FILES;

/** Chat templates, schemas and models that others wrote stay outside the project, in the folder that this variable names. */
export const hasPublicFiles = Boolean(folder);

/** For a suite's title, so that a skipped one says why. */
export const PUBLIC_FILES_NOTE = hasPublicFiles ? "" : " (skipped: PLUMBLINE_PUBLIC_FILES names no folder)";

export function publicFile(path: string): string {
  return join(folder ?? "", path);
}
