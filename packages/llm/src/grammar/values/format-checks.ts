import idn from "idn-hostname";

const MINUTES_A_DAY = 24 * 60;

function passes(attempt: () => unknown): boolean {
  try {
    attempt();
    return true;
  } catch {
    return false;
  }
}

function clock(minutes: number): string {
  return [Math.floor(minutes / 60), minutes % 60].map((part) => String(part).padStart(2, "0")).join(":");
}

/** A second 60 comes only at 23:59 UTC, which leaves two ways to write the offset. */
function leapSecond(text: string): boolean {
  const [, hour, minute, offset] = /(\d\d):(\d\d):60(?:\.\d+)?([Zz+-].*)$/.exec(text) ?? [];
  if (offset === undefined) return true;
  const ahead = (Number(hour) * 60 + Number(minute) + 1) % MINUTES_A_DAY;
  const offsets = [`+${clock(ahead)}`, `-${clock((MINUTES_A_DAY - ahead) % MINUTES_A_DAY)}`, ahead === 0 ? "Z" : ""];
  return offsets.some((each) => each.startsWith(offset.toUpperCase()));
}

/**
 * The parts of formats that no automaton of a useful size can hold. Each is asked about every prefix of a string, and
 * then about the whole.
 */
export const CHECKS = {
  leapSecond,
  punycode: (text, whole) =>
    !whole || text.split(".").every((label) => !/^xn--/i.test(label) || passes(() => idn.isIdnHostname(label))),
  idnHostname: (text, whole) => !whole || passes(() => idn.isIdnHostname(text)),
  regex: (text, whole) => !whole || passes(() => new RegExp(text, "u")),
} satisfies Record<string, (text: string, whole: boolean) => boolean>;

export type CheckName = keyof typeof CHECKS;
