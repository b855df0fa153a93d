import type { CheckName } from "../values/format-checks.js";

// RFC 3339
const LEAP_YEAR = "\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00";
const DAY = "(0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31";
const DATE = `(\\d{4}-(${DAY})|(${LEAP_YEAR})-02-29)`;
const CLOCK = "([01]\\d|2[0-3]):[0-5]\\d";
const TIME = `${CLOCK}:([0-5]\\d|60)(\\.\\d+)?([Zz]|[+-]${CLOCK})`;
const HOURS = "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)";

// RFC 3986
const HEX = "[0-9a-fA-F]";
const PERCENT = `%${HEX}{2}`;
const OCTET = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
const IPV4 = `(${OCTET}\\.){3}${OCTET}`;
const GROUP = `${HEX}{1,4}`;
const LAST_32_BITS = `(${GROUP}:${GROUP}|${IPV4})`;
const AFTER_GAP = [...[5, 4, 3, 2, 1, 0].map((count) => `(${GROUP}:){${count}}${LAST_32_BITS}`), GROUP, ""];
const WITH_GAP = AFTER_GAP.map(
  (tail, before) => `${before > 0 ? `((${GROUP}:){0,${before - 1}}${GROUP})?` : ""}::${tail}`,
);
const IPV6 = `((${GROUP}:){6}${LAST_32_BITS}|${WITH_GAP.join("|")})`;

// RFC 3987
const PLANES = Array.from("123456789abcd", (plane) => `\\u{${plane}0000}-\\u{${plane}fffd}`).join("");
const INTERNATIONAL = `\\xa0-\\ud7ff\\uf900-\\ufdcf\\ufdf0-\\uffef${PLANES}\\u{e1000}-\\u{efffd}`;
const PRIVATE = "\\ue000-\\uf8ff\\u{f0000}-\\u{ffffd}\\u{100000}-\\u{10fffd}";

/** A URI and a URI reference, whose parts may also hold these characters. */
function identifiers(anywhere = "", inQuery = ""): [absolute: string, reference: string] {
  const plain = "\\w.~!$&'()*+,;=\\-";
  const one = (more: string): string => `([${plain}${anywhere}${more}]|${PERCENT})`;
  const host = `(\\[(${IPV6}|[vV]${HEX}+\\.[${plain}:]+)\\]|${one("")}*)`;
  const segments = `(/${one(":@")}*)*`;
  const rooted = `//(${one(":")}*@)?${host}(:\\d*)?${segments}|/(${one(":@")}+${segments})?`;
  const tail = `(\\?${one(`:@/?${inQuery}`)}*)?(#${one(":@/?")}*)?`;
  const absolute = `[A-Za-z][A-Za-z\\d+.\\-]*:(${rooted}|${one(":@")}+${segments})?${tail}`;
  return [absolute, `${absolute}|(${rooted}|${one("@")}+${segments})?${tail}`];
}

/** RFC 5321's mailbox. RFC 6531 adds every character beyond ASCII. */
function mailbox(more = ""): string {
  const atom = `[\\w!#$%&'*+/=?^\`{|}~\\-${more}]+`;
  const quoted = `"([ !#-\\[\\]-~${more}]|\\\\[ -~])*"`;
  const label = `[A-Za-z\\d${more}]+(-+[A-Za-z\\d${more}]+)*`;
  return `(${atom}(\\.${atom})*|${quoted})@(${label}(\\.${label})*|\\[(${IPV4}|[Ii][Pp][Vv]6:${IPV6})\\])`;
}

// RFC 6570
const VARIABLE = `(\\w|${PERCENT})(\\.?(\\w|${PERCENT}))*(:[1-9]\\d{0,3}|\\*)?`;
const TEMPLATE_TEXT = `[!#$&-;=?-\\[\\]_a-z~${INTERNATIONAL}${PRIVATE}]|${PERCENT}`;

const POINTER = "(/([^/~]|~[01])*)*";
const LABEL = "[A-Za-z\\d]([A-Za-z\\d\\-]{0,61}[A-Za-z\\d])?";
const WIDE_LETTER = "(?![。．｡])[A-Za-z\\d\\x80-\\u{10ffff}]";
const WIDE_LABEL = `${WIDE_LETTER}(-*${WIDE_LETTER})*`;
const [URI, URI_REFERENCE] = identifiers();
const [IRI, IRI_REFERENCE] = identifiers(INTERNATIONAL, PRIVATE);

export interface Format {
  /** For the whole string. */
  readonly pattern: string;
  readonly maxLength?: number;
  readonly check?: CheckName;
}

/** The formats of JSON Schema 2020-12. Any other is an annotation. */
export const FORMATS: Readonly<Record<string, Format>> = {
  date: { pattern: DATE },
  time: { pattern: TIME, check: "leapSecond" },
  "date-time": { pattern: `${DATE}[Tt]${TIME}`, check: "leapSecond" },
  duration: { pattern: `P((\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)(${HOURS})?|${HOURS}|\\d+W)` },
  email: { pattern: mailbox() },
  "idn-email": { pattern: mailbox("\\x80-\\u{10ffff}") },
  hostname: { pattern: `${LABEL}(\\.${LABEL})*`, maxLength: 253, check: "punycode" },
  "idn-hostname": { pattern: `${WIDE_LABEL}([.。．｡]${WIDE_LABEL})*`, maxLength: 253, check: "idnHostname" },
  ipv4: { pattern: IPV4 },
  ipv6: { pattern: IPV6 },
  uri: { pattern: URI },
  "uri-reference": { pattern: URI_REFERENCE },
  iri: { pattern: IRI },
  "iri-reference": { pattern: IRI_REFERENCE },
  "uri-template": { pattern: `(${TEMPLATE_TEXT}|\\{[+#./;?&=,!@|]?${VARIABLE}(,${VARIABLE})*\\})*` },
  uuid: { pattern: `${HEX}{8}(-${HEX}{4}){3}-${HEX}{12}` },
  "json-pointer": { pattern: POINTER },
  "relative-json-pointer": { pattern: `(0|[1-9]\\d*)([+-][1-9]\\d*)?(#|${POINTER})` },
  regex: { pattern: "[^]*", check: "regex" },
};
