// The survey of `sample`: a row's log-sum-exp, its likeliest tokens in order, and the draw that no mask or filter steers.
import { type Expr, wgsl } from "@plumbline/ir";
import { SURVEYED } from "../../backend/survey.js";
import { ceilDiv } from "../../base/counting.js";
import { SURVEY } from "../layouts/results.js";
import type { Io, Launch, Site } from "../site.js";
import { type F32, LOWEST, type U32 } from "./arithmetic.js";
import { reduce, rolled } from "./loops.js";
import { better, type Draw, enter, noDraw, orderedKey, Sampler, SURVEY_WORDS, THREADS } from "./sampler.js";

const { bitcast, exp, f32, max, select, u32, vec2u } = wgsl;

/** The vocabulary is dealt out to a hand for each thread of the second launch. */
const HANDS = THREADS;
/** A tokenizer numbers its common tokens side by side. Dealt this many at a time, they land in different hands. */
const DEALT = 8;
const SCAN_THREADS = 64;
/** The words of a hand's summary. A draw takes two. */
const HAND = { free: 0, top: 2, peak: 4, mass: 5, above: 6 } as const;

class Surveyor extends Sampler {
  constructor(io: Io) {
    super(io, "read_write");
  }

  word(hand: U32, word: number): U32 {
    return this.summary(u32(0), word).add(hand.mul(SURVEY_WORDS / HANDS));
  }

  unmaskedAt(token: U32): F32 {
    const isGiven = this.steering.of.eq(SURVEYED.indexOf("given"));
    return this.k.let("logit", select(this.logitAt(token), this.logits.at(token), isGiven));
  }

  surveyedAt(token: U32, logit = this.unmaskedAt(token)): F32 {
    return this.k.let(
      "logit",
      select(logit, this.masked(token, logit), this.steering.of.eq(SURVEYED.indexOf("masked"))),
    );
  }

  /** A token's place in the ranking, as a draw: the higher key, and then the lower token. */
  entryOf(token: U32): Draw {
    return this.k.let("entry", vec2u(orderedKey(this.k, this.surveyedAt(token)), token));
  }

  eachInHand(hand: U32, threads: number, body: (token: U32) => void): void {
    const { k, logits } = this;
    const below = DEALT * ceilDiv(logits.length, DEALT * HANDS);
    k.for("place", { from: k.localIndex.mod(threads), below, step: threads }, (place) => {
      const token = k.let("token", place.div(DEALT).mul(HANDS).add(hand).mul(DEALT).add(place.mod(DEALT)));
      k.if(token.lt(logits.length), () => body(token));
    });
  }
}

function beats(a: Draw, b: Draw): Expr<"bool"> {
  return a.x.gt(b.x).or(a.x.eq(b.x).and(a.y.lt(b.y)));
}

/** Undoes `orderedKey`. */
function bitsOfKey(key: U32): U32 {
  return select(key.not(), key.and(0x7fffffff), key.ge(0x80000000));
}

function sampledOf({ k, results, site }: Io): U32 {
  return k.let("sampled", results.atomicLoad(k.workgroupId.y.add(site.results.tokens)));
}

function scan(io: Io): void {
  const surveyor = new Surveyor(io);
  const { k, scratch } = surveyor;
  const hand = k.workgroupId.x;
  const [free, top] = [noDraw(k), noDraw(k)];
  const ownPeak = k.var("ownPeak", f32(LOWEST));
  const ownAbove = k.var("ownAbove", u32(0));
  const bar = surveyor.unmaskedAt(sampledOf(io));
  surveyor.eachInHand(hand, SCAN_THREADS, (token) => {
    enter(k, free, surveyor.settings, token, surveyor.logitAt(token));
    const unmasked = surveyor.unmaskedAt(token);
    ownAbove.addAssign(select(u32(0), u32(1), unmasked.gt(bar)));
    const logit = surveyor.surveyedAt(token, unmasked);
    top.set(better(top, k.let("entry", vec2u(orderedKey(k, logit), token))));
    ownPeak.set(max(ownPeak, logit));
  });
  const peak = reduce(io, "peak", SCAN_THREADS, ownPeak as F32, (a, b) => max(a, b));
  const ownMass = k.var("ownMass", f32(0));
  surveyor.eachInHand(hand, SCAN_THREADS, (token) => ownMass.addAssign(exp(surveyor.surveyedAt(token).sub(peak))));
  const mass = reduce(io, "mass", SCAN_THREADS, ownMass as F32, (a, b) => a.add(b));
  const [winner, first] = [free, top].map((own, i) => reduce(io, `best${i}`, SCAN_THREADS, own as Draw, better));
  const above = reduce(io, "above", SCAN_THREADS, ownAbove as U32, (a, b) => a.add(b));
  const words = [winner.x, winner.y, first.x, first.y, bitcast("u32", peak), bitcast("u32", mass), above];
  k.if(k.localIndex.eq(0), () => words.forEach((word, i) => void scratch.store(surveyor.word(hand, i), word)));
}

/**
 * Lists a few more tokens than are wanted, and returns their count. The hands with the `count` best tops hold every
 * one that is wanted, and the worst of those tops is a floor.
 */
function listLikeliest(io: Io, surveyor: Surveyor, top: Draw): U32 {
  const { k, scratch, steering } = surveyor;
  const t = k.localIndex;
  const tops = k.workgroup("tops", "vec2u", HANDS);
  const hands = k.workgroup("hands", "u32", HANDS);
  const counter = k.workgroup("counter", "atomic<u32>", 1);
  // An empty hand has the key 0, and gets a token of its own so that no two tops are equal.
  const own = k.let("own", vec2u(top.x, select(t, top.y, top.x.gt(0))));
  tops.store(t, own);
  k.if(t.eq(0), () => counter.atomicStore(0, 0));
  k.barrier();
  const rank = k.var("rank", u32(0));
  k.for("other", { below: rolled(io, HANDS) }, (other) =>
    rank.addAssign(select(u32(0), u32(1), beats(k.let("rival", tops.at(other)), own))),
  );
  hands.store(rank, t);
  k.barrier();
  const floor = k.let("floor", tops.at(hands.at(max(steering.listed, 1).sub(1))));
  // Each hand gets a few threads, so that their loads are under way together.
  const threads = 32;
  k.for("index", { from: t.div(threads), below: steering.listed, step: THREADS / threads }, (index) =>
    surveyor.eachInHand(k.let("hand", hands.at(index)), threads, (token) => {
      const entry = surveyor.entryOf(token);
      k.if(beats(floor, entry).not(), () => {
        const at = k.let("at", counter.atomicAdd(0, 2));
        scratch.store(surveyor.listed(at), entry.x);
        scratch.store(surveyor.listed(at.add(1)), token);
      });
    }),
  );
  k.barrier();
  k.storageBarrier();
  return k.let("candidates", counter.atomicLoad(0).div(2));
}

function gather(io: Io): void {
  const surveyor = new Surveyor(io);
  const { k, scratch, steering } = surveyor;
  const { results } = io.site;
  const own = (word: number): U32 => k.let("word", scratch.at(surveyor.word(k.localIndex, word)));
  const publish = (word: U32, value: U32): void =>
    io.results.atomicStore(k.workgroupId.y.mul(SURVEY.words).add(results.surveys).add(word), value);

  const free = reduce(io, "free", THREADS, vec2u(own(HAND.free), own(HAND.free + 1)), better);
  const ownPeak = bitcast("f32", own(HAND.peak));
  const peak = reduce(io, "peak", THREADS, ownPeak, (a, b) => max(a, b));
  const ownMass = bitcast("f32", own(HAND.mass)).mul(exp(ownPeak.sub(peak)));
  const mass = reduce(io, "mass", THREADS, ownMass, (a, b) => a.add(b));
  const above = reduce(io, "above", THREADS, own(HAND.above), (a, b) => a.add(b));
  k.if(k.localIndex.eq(0), () => {
    publish(u32(SURVEY.above), above);
    publish(u32(SURVEY.free), free.y);
    publish(u32(SURVEY.freeLogit), bitcast("u32", surveyor.unmaskedAt(free.y)));
    publish(u32(SURVEY.logit), bitcast("u32", surveyor.surveyedAt(sampledOf(io))));
    publish(u32(SURVEY.peak), bitcast("u32", peak));
    publish(u32(SURVEY.mass), bitcast("u32", mass));
  });

  const count = listLikeliest(io, surveyor, vec2u(own(HAND.top), own(HAND.top + 1)));
  const candidate = (index: U32): Draw =>
    k.let("entry", vec2u(...[0, 1].map((word) => scratch.at(surveyor.listed(index.mul(2).add(word))))));
  surveyor.eachOf("index", count, (index) => {
    const entry = candidate(index);
    const rank = k.var("rank", u32(0));
    k.for("other", { below: count }, (other) => rank.addAssign(select(u32(0), u32(1), beats(candidate(other), entry))));
    k.if(rank.lt(steering.listed), () => {
      publish(rank.mul(2).add(SURVEY.listed), entry.y);
      publish(rank.mul(2).add(SURVEY.listed + 1), bitsOfKey(entry.x));
    });
  });
}

/** They come after the draw, and only in a step that asks for a survey. */
export function surveyLaunches(site: Site): Launch[] {
  return [
    site.launch("survey_scan", SCAN_THREADS, (step) => (step.surveyed ? [HANDS, step.outputs, 1] : undefined), scan),
    site.launch("survey_gather", THREADS, (step) => (step.surveyed ? [1, step.outputs, 1] : undefined), gather),
  ];
}
