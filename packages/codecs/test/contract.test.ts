import { describe, expect, test, vi } from "vitest";
import type { Slot } from "../src/contract/codec.js";
import { accepts, type Codec, compose, defineCodec, getCodec, registerCodec } from "../src/index.js";
import { now, refusal } from "./assertions.js";

interface Clock {
  wait(): Promise<void>;
}

const clock: Slot<Clock> = {
  role: "clock",
  fits: (candidate): candidate is Clock => typeof Object(candidate).wait === "function",
};

/** Stores a byte less a learnt base. It answers later for large numbers, and always trains later. */
function offsetCodec(): Codec<"scalar", "tensor.u8"> {
  return defineCodec({
    name: "offset",
    input: "scalar",
    output: "tensor.u8",
    slots: { clock },
    training: {
      fit: (sample, context) =>
        context
          .dependency("clock")
          .wait()
          .then(() => sample),
      save: (base) => base,
      restore: (saved) => (typeof saved === "number" ? saved : undefined),
    },
    encode(value, { state, dependency }) {
      const encoded = Uint8Array.of(value - state);
      return value < 100
        ? encoded
        : dependency("clock")
            .wait()
            .then(() => encoded);
    },
    decode: (encoded, { state }) => encoded[0] + state,
  });
}

const prompt = { clock: { wait: () => Promise.resolve() } };

test("a parent accepts its children, and nothing else does", () => {
  expect([accepts("any", "bytes"), accepts("tensor", "tensor.f16"), accepts("scalar", "scalar")]).toEqual([
    true,
    true,
    true,
  ]);
  expect([accepts("tensor.f16", "tensor"), accepts("tensor", "bytes"), accepts("bytes", "tensor.u8")]).toEqual([
    false,
    false,
    false,
  ]);
});

test("a codec refuses a value from another position", () => {
  expect(() => getCodec("q8_0").encode([1, 2] as never)).toThrow(refusal("wrong-position"));
  expect(() => getCodec("f16").decode(new Uint8Array(2) as never)).toThrow(refusal("wrong-position"));
});

test("input and output must differ", () => {
  const same = (bytes: Uint8Array): Uint8Array => bytes;
  const definition = { name: "same", input: "bytes", output: "bytes", encode: same, decode: same } as const;
  // @ts-expect-error The compiler refuses it too.
  expect(() => defineCodec(definition)).toThrow(refusal("bad-definition"));
});

test("each call answers now or later", async () => {
  const codec = offsetCodec().bind(prompt);
  await codec.train(10);
  expect(codec.encode(12)).toEqual(Uint8Array.of(2));
  await expect(codec.encode(112)).resolves.toEqual(Uint8Array.of(102));
  expect(getCodec("f16").train(Float32Array.of(1))).toBeUndefined();
});

test("an aborted training changes nothing, even if it goes on to finish", async () => {
  const codec = offsetCodec().bind(prompt);
  const controller = new AbortController();
  const training = codec.train(10, { signal: controller.signal });
  controller.abort();
  await expect(training).rejects.toHaveProperty("name", "AbortError");
  await new Promise((resolve) => setTimeout(resolve));
  expect(() => codec.encode(12)).toThrow(refusal("untrained"));
  expect(() => codec.train(10, { signal: controller.signal })).toThrow(/abort/i);
});

test("slots are checked when bound, before any work", () => {
  expect(() => offsetCodec().bind({})).toThrow(refusal("unbound-slot"));
  expect(() => offsetCodec().bind({ ...prompt, clokc: 1 })).toThrow(/no slot named "clokc"/);
  expect(() => offsetCodec().bind({ clock: { tick: 1 } })).toThrow(refusal("wrong-role"));
  expect(() => offsetCodec().train(1)).toThrow(refusal("unbound-slot"));
});

test("saved state is refused by another codec, or in another version", () => {
  const saved = { version: 1, codec: "offset", state: 10 } as const;
  expect(offsetCodec().bind(prompt).restore(saved).decode(Uint8Array.of(1))).toBe(11);
  expect(() => getCodec("affine").restore(saved)).toThrow(refusal("bad-state"));
  for (const bad of [{ ...saved, version: 2 }, { ...saved, state: "ten" }, null]) {
    expect(() => offsetCodec().restore(bad as never)).toThrow(refusal("bad-state"));
  }
});

describe("compose", () => {
  const widen = (): Codec<"tensor.u8", "tensor.f32"> =>
    defineCodec({
      name: "widen",
      input: "tensor.u8",
      output: "tensor.f32",
      encode: (codes) => Float32Array.from(codes),
      decode: (values) => Uint8Array.from(values),
    });
  const chain = (): Codec<"scalar", "tensor.u8"> =>
    compose(compose(offsetCodec(), widen()), getCodec("affine")).bind(prompt);

  test("binds, trains, saves and runs its parts in order", async () => {
    const trained = chain();
    await trained.train(10);
    const restored = chain().restore(JSON.parse(JSON.stringify(trained.save())));
    expect(now(restored.decode(now(trained.encode(42))))).toBe(42);
  });

  test("leaves the first part as it was if the second cannot be trained", async () => {
    const first = compose(offsetCodec(), widen());
    const both = compose(first, getCodec("pq", { dimensions: 1, subspaces: 1, centroids: 2 }));
    both.bind({ ...prompt, backend: { run: vi.fn() } });
    await expect(both.train(10)).rejects.toThrow(refusal("bad-length"));
    expect(() => first.encode(10)).toThrow(refusal("untrained"));
  });

  test("refuses positions that do not meet, and a round trip", () => {
    // @ts-expect-error The compiler refuses it too.
    expect(() => compose(getCodec("f16"), getCodec("lossless"))).toThrow(refusal("wrong-position"));
    // @ts-expect-error The compiler refuses it too.
    expect(() => compose(getCodec("affine"), widen())).toThrow(refusal("bad-definition"));
  });
});

test("a registered codec is found by name, fresh each time", () => {
  expect(() => getCodec("offset")).toThrow(refusal("unknown-codec"));
  registerCodec("offset", offsetCodec);
  registerCodec("offset", offsetCodec);
  expect(getCodec("offset").input).toBe("scalar");
  expect(getCodec("offset")).not.toBe(getCodec("offset"));
  for (const taken of ["q4_0", "fp8/g32"])
    expect(() => registerCodec(taken, offsetCodec)).toThrow(refusal("bad-definition"));
});
