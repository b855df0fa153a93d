import { isRecord, type JsonSchema, type Keywords } from "../json-schema.js";

/** A document with no `$id` needs some address for relative references to start from. Nothing is ever fetched. */
const DEFAULT_ADDRESS = "https://schema.invalid/root";
/** Their values are data, in which an `$id` means nothing. */
const DATA = new Set(["const", "enum", "default", "examples"]);
/** Their keys are names, and not keywords. */
const MAPS = new Set(["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"]);

/** For each `$dynamicAnchor`, the outermost schema with it on the way to the present one. */
export type Scope = ReadonlyMap<string, Keywords>;

function split(reference: string, base: string): [address: string, fragment: string] | undefined {
  try {
    const [address, fragment = ""] = reference.split(/#(.*)/s);
    return [address === "" ? base : new URL(address, base).href, decodeURIComponent(fragment)];
  } catch {
    return undefined;
  }
}

/** Follows references within one document. */
export class References {
  /** By address, or by address and anchor. */
  readonly #schemas = new Map<string, JsonSchema>();
  readonly #addresses = new Map<Keywords, string>();
  readonly #dynamicAnchors = new Map<string, [string, Keywords][]>();

  constructor(root: JsonSchema) {
    this.#schemas.set(DEFAULT_ADDRESS, root);
    this.#index(root, DEFAULT_ADDRESS);
  }

  /** The scope within a schema. */
  enter(schema: Keywords, scope: Scope): Scope {
    const added = this.#dynamicAnchors.get(this.#addressOf(schema))?.filter(([name]) => !scope.has(name)) ?? [];
    return added.length > 0 ? new Map([...scope, ...added]) : scope;
  }

  /** Each of a schema's references, with what it leads to, if that is in the document. */
  targetsOf(schema: Keywords, scope: Scope): [reference: string, target: JsonSchema | undefined][] {
    const { $ref, $dynamicRef } = schema;
    const targets: [string, JsonSchema | undefined][] = $ref === undefined ? [] : [[$ref, this.#resolve($ref, schema)]];
    if ($dynamicRef === undefined) return targets;
    const target = this.#resolve($dynamicRef, schema);
    const anchor = $dynamicRef.split("#")[1];
    const isDynamic = isRecord(target) && anchor !== undefined && target.$dynamicAnchor === anchor;
    return [...targets, [$dynamicRef, (isDynamic && scope.get(anchor)) || target]];
  }

  #addressOf(schema: Keywords): string {
    return this.#addresses.get(schema) ?? DEFAULT_ADDRESS;
  }

  #resolve(reference: string, from: Keywords): JsonSchema | undefined {
    const parts = split(reference, this.#addressOf(from));
    if (!parts) return undefined;
    const [address, fragment] = parts;
    const [anchor, ...path] = fragment.split("/");
    let target: unknown = this.#schemas.get(anchor === "" ? address : `${address}#${anchor}`);
    for (const step of path) {
      const key = step.replaceAll("~1", "/").replaceAll("~0", "~");
      target = Object.hasOwn(Object(target), key) ? (target as Record<string, unknown>)[key] : undefined;
    }
    return typeof target === "boolean" || isRecord(target) ? target : undefined;
  }

  #index(schema: unknown, outer: string): void {
    if (Array.isArray(schema)) for (const each of schema) this.#index(each, outer);
    if (!isRecord(schema)) return;
    const { $id, $anchor, $dynamicAnchor } = schema;
    // Before 2019, an anchor was the fragment of an `$id`.
    const [address, fragment] = (typeof $id === "string" && split($id, outer)) || [outer, ""];
    this.#addresses.set(schema, address);
    if (!this.#schemas.has(address)) this.#schemas.set(address, schema);
    for (const name of [fragment, $anchor, $dynamicAnchor]) if (name) this.#schemas.set(`${address}#${name}`, schema);
    if (typeof $dynamicAnchor === "string") {
      this.#dynamicAnchors.set(address, [...(this.#dynamicAnchors.get(address) ?? []), [$dynamicAnchor, schema]]);
    }
    for (const [key, value] of Object.entries(schema)) {
      if (!DATA.has(key)) this.#index(MAPS.has(key) && isRecord(value) ? Object.values(value) : value, address);
    }
  }
}
