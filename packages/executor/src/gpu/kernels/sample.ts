import { wgsl } from "@plumbline/ir";
import { LAST_SAMPLED } from "../../backend/backend.js";
import { declaring } from "../../backend/declare.js";
import { ceilDiv, times } from "../../base/counting.js";
import { SURVEY } from "../layouts/results.js";
import type { GpuKernel, Io } from "../site.js";
import { type F32, isNonFinite, LOWEST, type U32, wordAt } from "./arithmetic.js";
import { penaltiesOf } from "./batch.js";
import { reduce } from "./loops.js";
import { better, CHUNK, type Draw, enter, noDraw, orderedKey, Sampler, THREADS } from "./sampler.js";
import { surveyLaunches } from "./survey.js";

const { bitcast, f32, log, max, min, select, u32, vec2u } = wgsl;

/** Probabilities are summed as integers out of this, so that the order of the additions does not matter. */
const MASS_UNITS = 2 ** 31;

/** A count has the times that a token is counted in its low half, and the times that it is in the answer in its high. */
const IN_ANSWER = 2 ** 16;

/** Each workgroup counts the tokens of its own chunk, finds their biases, and leaves their logits in the scratch. */
function adjust(io: Io): void {
  const sampler = new Sampler(io, "read_write", false);
  const { k, logits, scratch, settings, steering } = sampler;
  const { firstWord, count, firstAnswered, repetition, inverse, presence, frequency } = penaltiesOf(
    io,
    k.workgroupId.y,
  );
  const counts = k.workgroup("counts", "atomic<u32>", CHUNK);
  const biases = k.workgroup("biases", "f32", CHUNK);
  const own = sampler.ownOf(k.workgroupId.x);
  for (const { token } of own) {
    counts.atomicStore(token.mod(CHUNK), 0);
    biases.store(token.mod(CHUNK), 0);
  }
  k.barrier();
  sampler.eachOf("index", steering.biases, (index) => {
    const [token, bias] = times(2, (i) =>
      wordAt(io.step, k.let("word", steering.firstBiasWord.add(index.mul(2).add(i)))),
    );
    k.if(token.div(CHUNK).eq(k.workgroupId.x), () => biases.store(token.mod(CHUNK), bitcast("f32", bias)));
  });
  sampler.eachOf("index", count, (index) => {
    const token = k.var("counted", wordAt(io.step, k.let("word", firstWord.add(index))));
    k.if(token.eq(LAST_SAMPLED >>> 0), () =>
      token.set(io.results.atomicLoad(settings.sequence.add(io.site.results.lastSampled))),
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
    const result = bitcast("u32", select(logit, scaled.sub(taken), tally.gt(0)).add(biases.at(token.mod(CHUNK))));
    k.if(token.lt(logits.length), () => scratch.store(sampler.adjusted(token), result));
  }
}

function scan(io: Io, filtered: boolean): void {
  const sampler = new Sampler(io, "read_write");
  const { k, scratch } = sampler;
  const chunk = k.workgroupId.x;
  const own = sampler.ownOf(chunk).map(({ token, logit }) => {
    io.flagNonFinite(isNonFinite(logit));
    return { token, logit: sampler.masked(token, logit), unmasked: logit };
  });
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
  const draw = (name: string, first: number, logits: "logit" | "unmasked"): void => {
    const best = noDraw(k);
    for (const { token, [logits]: logit } of own)
      k.if(token.lt(sampler.logits.length), () => enter(k, best, sampler.settings, token, logit));
    const winner = reduce(io, name, THREADS, best as Draw, better);
    store(first, [winner.x, winner.y]);
  };
  draw("winner", 0, "logit");
  k.if(sampler.steering.isBrief.gt(0), () => draw("free", 2, "unmasked"));
}

export function pick(io: Io): void {
  const sampler = new Sampler(io, "read", false);
  const { k, scratch } = sampler;
  const bestAt = (first: number): Draw => {
    const best = noDraw(k);
    sampler.eachOf("chunk", sampler.chunks, (chunk) => {
      const words = times(2, (word) => scratch.at(sampler.summary(chunk, first + word)));
      best.set(better(best, k.let("draw", vec2u(...words))));
    });
    return best;
  };
  sampler.publish(bestAt(0));
  if (io.site.group.nodes[0].op !== "sample") return;
  k.if(sampler.steering.isBrief.gt(0), () => {
    const free = reduce(io, "free", THREADS, bestAt(2), better);
    k.if(k.localIndex.eq(0), () => sampler.report(u32(SURVEY.free), free.y));
  });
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

/** Lists the allowed tokens whose key is at least `least`, passing over chunks that have none. Returns their count. */
function listCandidates(sampler: Sampler, least: U32, peakOf: (chunk: U32) => F32): U32 {
  const { k } = sampler;
  const floor = k.let("listFloor", max(least, orderedKey(k, f32(LOWEST)).add(1)));
  const counter = k.workgroup("counter", "atomic<u32>", 1);
  k.if(k.localIndex.eq(0), () => counter.atomicStore(0, 0));
  k.barrier();
  k.for("chunk", { below: sampler.chunks }, (chunk) => {
    k.if(orderedKey(k, peakOf(chunk)).ge(floor), () => {
      for (const { token, logit } of sampler.ownOf(chunk)) {
        const kept = orderedKey(k, sampler.masked(token, logit)).ge(floor);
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
      site.launch("sample_adjust", THREADS, (step) => (step.adjusted ? [chunks, step.outputs, 1] : undefined), adjust),
      launch("sample_scan", false, chunks, (io) => scan(io, false)),
      launch("sample_pick", false, 1, pick),
      launch("sample_weigh", true, chunks, (io) => scan(io, true)),
      launch("sample_filter", true, 1, pickFiltered),
      ...surveyLaunches(site),
    ];
  },
};
