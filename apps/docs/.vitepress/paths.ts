import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const SITE: string = fileURLToPath(new URL("..", import.meta.url));
export const REPOSITORY: string = join(SITE, "../..");
