import { sha1 } from "@noble/hashes/legacy.js";
import { sha256 } from "@noble/hashes/sha2.js";
import type { CreateHasher } from "../download.js";

export const createHasher: CreateHasher = (algorithm) => ({ sha1, sha256 })[algorithm].create();
