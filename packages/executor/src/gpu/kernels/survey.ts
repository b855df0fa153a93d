// The survey of `sample`: a row's log-sum-exp, its likeliest tokens with a mask and without, and the draw that nothing steers.
import { type Expr, wgsl } from "@plumbline/ir";
import { SURVEYED } from "../../backend/survey.js";
import { SURVEY } from "../layouts/results.js";
import type { Io, Launch, Site } from "../site.js";
import { type F32, LOWEST, type U32 } from "./arithmetic.js";
import { reduce, rolled } from "./loops.js";
import {
  better,
  DEALT,
  type Draw,
  enter,
  handSizeOf,
  noDraw,
  orderedKey,
  Sampler,
  SURVEY_WORDS,
  THREADS,
} from "./sampler.js";

const { bitcast, exp, f32, max, select, u32, vec2u } = wgsl;

/** The vocabulary is dealt out to a hand for each thread of the second launch. */
const HANDS = THREADS;
const SCAN_THREADS = 64;
/** The words of a hand's summary. A draw takes two, and `tops` has a draw for each list. */
const HAND = { free: 0, tops: 2, peak: 6, mass: 7 } as const;
const LISTS = 2;

class Surveyor extends Sampler {
  constructor(io: Io) {
    super(io, "read_write");
  }

  word(hand: U32, word: U32 | number): U32 {
    return this.summary(u32(0), 0).add(hand.mul(SURVEY_WORDS / HANDS).add(word));
  }

  surveyedAt(token: U32): F32 {
    const isGiven = this.steering.of.eq(SURVEYED.indexOf("given"));
    return this.k.let("logit", select(this.logitAt(token), this.logits.at(token), isGiven));
  }

  /** A token's place in the ranking, as a draw: the higher key, and then the lower token. */
  entryOf(token: U32, logit: F32): Draw {
    return this.k.let("entry", vec2u(orderedKey(this.k, logit), token));
  }

  /** The words of a candidate for this workgroup's list. The two lists take turns in the scratch. */
  candidateWords(index: U32): U32[] {
    const first = this.k.let("candidateWord", index.mul(LISTS).add(this.k.workgroupId.x).mul(2));
    return [this.listed(first), this.listed(first.add(1))];
  }

  eachInHand(hand: U32, threads: number, body: (token: U32) => void): void {
    const { k, logits } = this;
    const below = handSizeOf(logits.length);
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
  const [free, top, topAmong] = [noDraw(k), noDraw(k), noDraw(k)];
  const ownPeak = k.var("ownPeak", f32(LOWEST));
  surveyor.eachInHand(hand, SCAN_THREADS, (token) => {
    enter(k, free, surveyor.settings, token, surveyor.logitAt(token));
    const logit = surveyor.surveyedAt(token);
    top.set(better(top, surveyor.entryOf(token, logit)));
    const masked = surveyor.masked(token, logit, surveyor.steering.firstAmongWord);
    topAmong.set(better(topAmong, surveyor.entryOf(token, masked)));
    ownPeak.set(max(ownPeak, logit));
  });
  const peak = reduce(io, "peak", SCAN_THREADS, ownPeak as F32, (a, b) => max(a, b));
  const ownMass = k.var("ownMass", f32(0));
  surveyor.eachInHand(hand, SCAN_THREADS, (token) => ownMass.addAssign(exp(surveyor.surveyedAt(token).sub(peak))));
  const mass = reduce(io, "mass", SCAN_THREADS, ownMass as F32, (a, b) => a.add(b));
  const draws = [free, top, topAmong].map((own, i) => reduce(io, `best${i}`, SCAN_THREADS, own as Draw, better));
  const words = [...draws.flatMap(({ x, y }) => [x, y]), bitcast("u32", peak), bitcast("u32", mass)];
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
  const firstMaskWord = k.let("firstMaskWord", steering.firstAmongWord.mul(k.workgroupId.x));
  k.for("index", { from: t.div(threads), below: steering.listed, step: THREADS / threads }, (index) =>
    surveyor.eachInHand(k.let("hand", hands.at(index)), threads, (token) => {
      const entry = surveyor.entryOf(token, surveyor.masked(token, surveyor.surveyedAt(token), firstMaskWord));
      k.if(beats(floor, entry).not(), () => {
        const [keyWord, tokenWord] = surveyor.candidateWords(counter.atomicAdd(0, 1));
        scratch.store(keyWord, entry.x);
        scratch.store(tokenWord, token);
      });
    }),
  );
  k.barrier();
  k.storageBarrier();
  return k.let("candidates", counter.atomicLoad(0));
}

/** A workgroup makes each list. All find the same for the rest. */
function gather(io: Io): void {
  const surveyor = new Surveyor(io);
  const { k, scratch, steering } = surveyor;
  const own = (word: U32 | number): U32 => k.let("word", scratch.at(surveyor.word(k.localIndex, word)));

  const free = reduce(io, "free", THREADS, vec2u(own(HAND.free), own(HAND.free + 1)), better);
  const ownPeak = bitcast("f32", own(HAND.peak));
  const peak = reduce(io, "peak", THREADS, ownPeak, (a, b) => max(a, b));
  const ownMass = bitcast("f32", own(HAND.mass)).mul(exp(ownPeak.sub(peak)));
  const mass = reduce(io, "mass", THREADS, ownMass, (a, b) => a.add(b));
  k.if(k.localIndex.eq(0), () => {
    surveyor.report(u32(SURVEY.free), free.y);
    surveyor.report(u32(SURVEY.freeLogit), bitcast("u32", surveyor.surveyedAt(free.y)));
    surveyor.report(u32(SURVEY.logit), bitcast("u32", surveyor.surveyedAt(sampledOf(io))));
    surveyor.report(u32(SURVEY.peak), bitcast("u32", peak));
    surveyor.report(u32(SURVEY.mass), bitcast("u32", mass));
  });

  const topWord = k.let("topWord", k.workgroupId.x.mul(2).add(HAND.tops));
  const listWord = k.let("listWord", select(u32(SURVEY.listed), u32(SURVEY.among), k.workgroupId.x.gt(0)));
  const count = listLikeliest(io, surveyor, vec2u(own(topWord), own(topWord.add(1))));
  const candidate = (index: U32): Draw =>
    k.let("entry", vec2u(...surveyor.candidateWords(index).map((word) => scratch.at(word))));
  surveyor.eachOf("index", count, (index) => {
    const entry = candidate(index);
    const rank = k.var("rank", u32(0));
    k.for("other", { below: count }, (other) => rank.addAssign(select(u32(0), u32(1), beats(candidate(other), entry))));
    k.if(rank.lt(steering.listed), () => {
      surveyor.report(rank.mul(2).add(listWord), entry.y);
      surveyor.report(rank.mul(2).add(listWord).add(1), bitsOfKey(entry.x));
    });
  });
}

/** They come after the draw, and only in a step that asks for a survey. */
export function surveyLaunches(site: Site): Launch[] {
  return [
    site.launch("survey_scan", SCAN_THREADS, (step) => (step.lists ? [HANDS, step.outputs, 1] : undefined), scan),
    site.launch("survey_gather", THREADS, (step) => (step.lists ? [step.lists, step.outputs, 1] : undefined), gather),
  ];
}
