import { type BufferRef, type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { LAST_SAMPLED } from "../../backend/backend.js";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import { MIX } from "../../base/gumbel.js";
import { type GpuKernel, type Io, RESULTS } from "../site.js";
import { type Floats, inputRun } from "./activations.js";
import { type F32, isNonFinite, LOWEST, type U32, wordAt } from "./arithmetic.js";
import { type OutputRow, outputRow, penaltiesOf } from "./batch.js";
import { reduce } from "./loops.js";

const { bitcast, exp, f32, log, max, min, select, u32, vec2u } = wgsl;

export const THREADS = 256;
/** Logits that one workgroup scans. */
export const CHUNK = 4 * THREADS;
/** Words that the scan leaves for each chunk: the best draw's key and token, the largest logit, and its mass. */
const SUMMARY = 4;
/** Probabilities are summed as integers out of this, so that the order of the additions does not matter. */
const MASS_UNITS = 2 ** 31;

/** A draw's ordered key and its token. */
type Draw = Expr<"vec2u">;

/** Bits that order as the floats do. Both zeros get the same. */
export function orderedKey(k: ProgramBuilder, value: F32): U32 {
  const bits = k.let("bits", bitcast("u32", value));
  return select(bits.or(0x80000000), bits.not(), bits.gt(0x80000000));
}

export function better(a: Draw, b: Draw): Draw {
  return select(a, b, b.x.gt(a.x).or(b.x.eq(a.x).and(b.y.lt(a.y))));
}

function mixed(k: ProgramBuilder, value: U32): U32 {
  const stir = (x: U32, shift: number): U32 => x.xor(x.shr(shift));
  const once = k.let("mixed", stir(k.let("word", value), 16).mul(MIX[0]));
  return stir(k.let("mixed", stir(once, 15).mul(MIX[1])), 16);
}

/** The noise of `gumbel.ts`. */
function gumbel(k: ProgramBuilder, drawKey: U32, token: U32): F32 {
  const uniform = k.let(
    "uniform",
    f32(mixed(k, mixed(k, token).xor(drawKey)).shr(9))
      .add(0.5)
      .mul(2 ** -23),
  );
  // Near 1, where the winners are, WGSL bounds only the logarithm's absolute error; so take its series there.
  const gap = k.let("gap", f32(1).sub(uniform));
  const series = [6, 5, 4, 3, 2, 1].reduce((sum, n) => sum.add(1 / n).mul(gap), f32(0));
  return log(select(log(uniform).neg(), series, gap.lt(1 / 16))).neg();
}

/** Enters a token in the draw. Logit plus temperature times noise ranks as the definition does, with no division. */
function enter(
  k: ProgramBuilder,
  best: Var<"vec2u">,
  { temperature, drawKey }: OutputRow,
  token: U32,
  logit: F32,
): void {
  const score = k.var("score", logit);
  k.if(temperature.gt(0), () => score.addAssign(gumbel(k, drawKey, token).mul(temperature)));
  best.set(better(best, k.let("draw", vec2u(orderedKey(k, score), token))));
}

export function noDraw(k: ProgramBuilder): Var<"vec2u"> {
  return k.var("best", vec2u(0, 0));
}

/** One output row's logits and scratch: the chunks' summaries, room for a list of tokens, and any penalized logits. */
export class Sampler {
  readonly k: ProgramBuilder;
  readonly settings: OutputRow;
  readonly logits: Floats;
  readonly chunks: number;
  readonly scratch: BufferRef<"u32">;
  readonly #start: U32;
  /** Undefined where the op takes no penalties, or the program has no use for their result. */
  readonly #isPenalized: Expr<"bool"> | undefined;

  constructor(
    private readonly io: Io,
    access: "read" | "read_write",
    seesPenalties = true,
  ) {
    const { k, site } = io;
    const [name] = site.group.inputs;
    const { width } = site.stage.slots[name];
    this.k = k;
    this.settings = outputRow(io, k.workgroupId.y);
    this.logits = inputRun(io, name, k.workgroupId.y, width);
    this.chunks = ceilDiv(width, CHUNK);
    const takesPenalties = site.group.nodes[0].op === "sample";
    const words = SUMMARY * this.chunks + (takesPenalties ? 2 : 1) * width;
    this.scratch = io.scratch("u32", access, 4 * words * site.stage.maxRows);
    this.#start = k.let("scratchStart", k.workgroupId.y.mul(words));
    this.#isPenalized =
      takesPenalties && seesPenalties ? k.let("isPenalized", penaltiesOf(io, k.workgroupId.y).count.gt(0)) : undefined;
  }

  summary(chunk: U32, word: number): U32 {
    return this.#start.add(chunk.mul(SUMMARY).add(word));
  }

  listed(index: U32): U32 {
    return this.#start.add(index.add(SUMMARY * this.chunks));
  }

  penalized(token: U32): U32 {
    return this.listed(token.add(this.logits.length));
  }

  logitAt(token: U32): F32 {
    const raw = this.logits.at(token);
    if (!this.#isPenalized) return raw;
    // Without penalties all threads load one word, which costs next to nothing.
    const word = this.scratch.at(this.penalized(select(u32(0), token, this.#isPenalized)));
    return select(raw, bitcast("f32", word), this.#isPenalized);
  }

  /** exp((logit − peak) / temperature), which stays finite at a temperature of 0. */
  odds(logit: F32, peak: F32): F32 {
    return exp(max(logit.sub(peak), LOWEST * 1e-25).div(max(this.settings.temperature, 1e-30)));
  }

  eachOf(name: string, count: U32 | number, body: (index: U32) => void): void {
    this.k.for(name, { from: this.k.localIndex, below: count, step: THREADS }, body);
  }

  /** This thread's tokens of a chunk, with their logits; `LOWEST` past the vocabulary. */
  ownOf(chunk: U32): { token: U32; logit: F32 }[] {
    const { k, logits } = this;
    return times(CHUNK / THREADS, (i) => {
      const token = k.let("token", chunk.mul(CHUNK).add(k.localIndex.add(i * THREADS)));
      const logit = select(f32(LOWEST), this.logitAt(min(token, logits.length - 1)), token.lt(logits.length));
      return { token, logit: k.let("logit", logit) };
    });
  }

  /** Publishes the best of the threads' draws, for the host and for the sequence's next step. */
  publish(best: Draw): void {
    const { k, io } = this;
    const token = reduce(io, "winner", THREADS, best, better).y;
    k.if(k.localIndex.eq(0), () => {
      io.results.atomicStore(k.workgroupId.y.add(RESULTS.tokens), token);
      io.results.atomicStore(this.settings.sequence.add(io.site.lastSampledWord), token);
    });
  }
}

/** A count has the times that a token is counted in its low half, and the times that it is in the answer in its high. */
const IN_ANSWER = 2 ** 16;

/** Each workgroup counts the tokens of its own chunk, and leaves their penalized logits in the scratch. */
function penalize(io: Io): void {
  const sampler = new Sampler(io, "read_write", false);
  const { k, logits, scratch, settings } = sampler;
  const { firstWord, count, firstAnswered, repetition, inverse, presence, frequency } = penaltiesOf(
    io,
    k.workgroupId.y,
  );
  const counts = k.workgroup("counts", "atomic<u32>", CHUNK);
  const own = sampler.ownOf(k.workgroupId.x);
  for (const { token } of own) counts.atomicStore(token.mod(CHUNK), 0);
  k.barrier();
  sampler.eachOf("index", count, (index) => {
    const token = k.var("counted", wordAt(io.step, k.let("word", firstWord.add(index))));
    k.if(token.eq(LAST_SAMPLED >>> 0), () =>
      token.set(io.results.atomicLoad(settings.sequence.add(io.site.lastSampledWord))),
    );
    const weight = select(u32(1), u32(1 + IN_ANSWER), index.ge(firstAnswered));
    k.if(token.div(CHUNK).eq(k.workgroupId.x), () => void counts.atomicAdd(token.mod(CHUNK), weight));
  });
  k.barrier();
  for (const { token, logit } of own) {
    const tally = k.let("tally", counts.atomicLoad(token.mod(CHUNK)));
    const answered = k.let("answered", tally.div(IN_ANSWER));
    const scaled = logit.mul(select(repetition, inverse, logit.gt(0)));
    const taken = select(f32(0), presence.add(f32(answered).mul(frequency)), answered.gt(0));
    const result = bitcast("u32", select(logit, scaled.sub(taken), tally.gt(0)));
    k.if(token.lt(logits.length), () => scratch.store(sampler.penalized(token), result));
  }
}

function scan(io: Io, filtered: boolean): void {
  const sampler = new Sampler(io, "read_write");
  const { k, scratch } = sampler;
  const chunk = k.workgroupId.x;
  const own = sampler.ownOf(chunk);
  for (const { logit } of own) io.flagNonFinite(isNonFinite(logit));
  const store = (first: number, words: U32[]): void =>
    k.if(k.localIndex.eq(0), () =>
      words.forEach((word, i) => void scratch.store(sampler.summary(chunk, first + i), word)),
    );
  if (filtered) {
    const peak = reduce(
      io,
      "peak",
      THREADS,
      own.map(({ logit }) => logit).reduce((a, b) => max(a, b)),
      (a, b) => max(a, b),
    );
    const odds = own.map(({ logit }) => sampler.odds(logit, peak)).reduce((a, b) => a.add(b));
    store(2, [
      bitcast("u32", peak),
      bitcast(
        "u32",
        reduce(io, "mass", THREADS, odds, (a, b) => a.add(b)),
      ),
    ]);
    return;
  }
  const best = noDraw(k);
  for (const { token, logit } of own)
    k.if(token.lt(sampler.logits.length), () => enter(k, best, sampler.settings, token, logit));
  const winner = reduce(io, "winner", THREADS, best as Draw, better);
  store(0, [winner.x, winner.y]);
}

export function pick(io: Io): void {
  const sampler = new Sampler(io, "read", false);
  const { k, scratch } = sampler;
  const best = noDraw(k);
  sampler.eachOf("chunk", sampler.chunks, (chunk) => {
    best.set(better(best, k.let("draw", vec2u(...times(2, (word) => scratch.at(sampler.summary(chunk, word)))))));
  });
  sampler.publish(best);
}

/**
 * The largest key such that the items with that key or more weigh at least `target`, found a byte at a time;
 * 0 if all together weigh less.
 */
function threshold(
  sampler: Sampler,
  count: U32 | number,
  target: U32,
  item: (index: U32) => { key: U32; weight: U32 },
): U32 {
  const { k } = sampler;
  const t = k.localIndex;
  const bins = k.workgroup("bins", "atomic<u32>", THREADS);
  const found = k.workgroup("found", "vec2u", 1);
  const prefix = k.var("prefix", u32(0));
  const needed = k.var("needed", target);
  k.for("pass", { below: 4 }, (pass) => {
    const shift = k.let("shift", u32(24).sub(pass.mul(8)));
    bins.atomicStore(t, 0);
    k.barrier();
    sampler.eachOf("index", count, (index) => {
      const { key, weight } = item(index);
      const high = k.let("high", key.shr(shift));
      k.if(high.shr(8).eq(prefix), () => void bins.atomicAdd(high.and(0xff), weight));
    });
    k.barrier();
    const above = k.var("above", u32(0));
    k.for("bin", { from: t.add(1), below: THREADS }, (bin) => above.addAssign(bins.atomicLoad(bin)));
    k.if(above.lt(needed).and(t.eq(0).or(above.add(bins.atomicLoad(t)).ge(needed))), () =>
      found.store(0, vec2u(t, above)),
    );
    k.barrier();
    prefix.set(prefix.shl(8).or(found.at(0).x));
    needed.set(needed.sub(found.at(0).y));
  });
  return k.let("threshold", prefix);
}

/** Lists the tokens whose key is at least `floor`, passing over chunks that have none. Returns their count. */
function listCandidates(sampler: Sampler, floor: U32, peakOf: (chunk: U32) => F32): U32 {
  const { k } = sampler;
  const counter = k.workgroup("counter", "atomic<u32>", 1);
  k.if(k.localIndex.eq(0), () => counter.atomicStore(0, 0));
  k.barrier();
  k.for("chunk", { below: sampler.chunks }, (chunk) => {
    k.if(orderedKey(k, peakOf(chunk)).ge(floor), () => {
      for (const { token, logit } of sampler.ownOf(chunk)) {
        const kept = token.lt(sampler.logits.length).and(orderedKey(k, logit).ge(floor));
        k.if(kept, () => sampler.scratch.store(sampler.listed(counter.atomicAdd(0, 1)), token));
      }
    });
  });
  k.barrier();
  k.storageBarrier();
  return k.let("candidates", counter.atomicLoad(0));
}

/** Top-k, top-p and min-p without a sort: a cheap floor cuts the vocabulary to a list, and thresholds cut the list. */
function pickFiltered(io: Io): void {
  const sampler = new Sampler(io, "read_write");
  const { k, scratch, settings, chunks, logits } = sampler;
  const { topK, topP, minP, temperature } = settings;
  const peakOf = (chunk: U32): F32 => bitcast("f32", scratch.at(sampler.summary(chunk, 2)));
  const summed = (name: string, count: U32 | number, term: (index: U32) => F32): F32 => {
    const sum = k.var("sum", f32(0));
    sampler.eachOf("index", count, (index) => sum.addAssign(term(index)));
    return reduce(io, name, THREADS, sum as F32, (a, b) => a.add(b));
  };
  const ownPeak = k.var("ownPeak", f32(LOWEST));
  sampler.eachOf("chunk", chunks, (chunk) => ownPeak.set(max(ownPeak, peakOf(chunk))));
  const peak = reduce(io, "peak", THREADS, ownPeak as F32, (a, b) => max(a, b));
  const chunkMass = (chunk: U32): F32 => bitcast("f32", scratch.at(sampler.summary(chunk, 3)));
  const mass = k.var(
    "mass",
    summed("allMass", chunks, (chunk) => chunkMass(chunk).mul(sampler.odds(peakOf(chunk), peak))),
  );
  /** The key of a token with these odds against the likeliest. */
  const keyAt = (odds: F32): U32 =>
    select(u32(0), orderedKey(k, peak.add(log(max(odds, 1e-37)).mul(temperature))), odds.gt(0));

  const floor = k.var("floor", u32(0));
  k.if(
    topK.gt(0),
    () =>
      floor.set(threshold(sampler, chunks, topK, (chunk) => ({ key: orderedKey(k, peakOf(chunk)), weight: u32(1) }))),
    // Tokens this unlikely weigh under 1 − p all together, so none is in the nucleus.
    () =>
      floor.set(
        keyAt(
          max(
            minP,
            min(
              f32(1)
                .sub(topP)
                .mul(mass)
                .div(2 * logits.length),
              1,
            ),
          ),
        ),
      ),
  );
  const count = listCandidates(sampler, floor, peakOf);
  const candidate = (index: U32) => {
    const token = k.let("token", scratch.at(sampler.listed(index)));
    const logit = k.let("logit", sampler.logitAt(token));
    const key = k.let("key", orderedKey(k, logit));
    return { token, logit, key, odds: select(f32(0), sampler.odds(logit, peak), key.ge(floor)) };
  };
  k.if(topK.gt(0), () => {
    floor.set(threshold(sampler, count, topK, (index) => ({ key: candidate(index).key, weight: u32(1) })));
    mass.set(summed("keptMass", count, (index) => candidate(index).odds));
  });
  k.if(topP.lt(1), () => {
    const weighed = (index: U32) => {
      const { key, odds } = candidate(index);
      return { key, weight: u32(odds.div(mass).mul(MASS_UNITS).add(0.5)) };
    };
    floor.set(max(floor, threshold(sampler, count, max(u32(topP.mul(MASS_UNITS)), 1), weighed)));
  });
  // The likeliest token stays whatever rounding did to the thresholds.
  floor.set(min(max(floor, keyAt(minP)), orderedKey(k, peak)));

  const best = noDraw(k);
  sampler.eachOf("index", count, (index) => {
    const { token, logit, key } = candidate(index);
    k.if(key.ge(floor), () => enter(k, best, settings, token, logit));
  });
  sampler.publish(best);
}

/** Chooses each output row's token on the device, so that the next step need not wait for the host. */
export const sampleKernel: GpuKernel = {
  id: "sample",
  ops: ["sample"],
  declare: declaring({ sample: { softmax: "f32", compare: "f32", output: "i32" } }),
  launches(site) {
    const chunks = ceilDiv(site.stage.slots[site.group.inputs[0]].width, CHUNK);
    const launch = (name: string, filtered: boolean, across: number, body: (io: Io) => void) =>
      site.launch(name, THREADS, (step) => (step.filtered === filtered ? [across, step.outputs, 1] : undefined), body);
    return [
      site.launch(
        "sample_penalize",
        THREADS,
        (step) => (step.penalized ? [chunks, step.outputs, 1] : undefined),
        penalize,
      ),
      launch("sample_scan", false, chunks, (io) => scan(io, false)),
      launch("sample_pick", false, 1, pick),
      launch("sample_weigh", true, chunks, (io) => scan(io, true)),
      launch("sample_filter", true, 1, pickFiltered),
    ];
  },
};
