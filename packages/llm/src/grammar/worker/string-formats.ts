const LEAP_YEAR = "\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00";
const DAY = "(0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31";
const DATE = `(\\d{4}-(${DAY})|(${LEAP_YEAR})-02-29)`;
const CLOCK = "([01]\\d|2[0-3]):[0-5]\\d";
const TIME = `${CLOCK}:[0-5]\\d(\\.\\d{1,9})?(Z|[+-]${CLOCK})`;
const HOURS = "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)";
const HEX = "[0-9a-fA-F]";
const GROUP = `${HEX}{1,4}`;
const OCTET = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
const WORD = "[A-Za-z0-9]+";
const DOMAIN = `(${WORD}(-${WORD})*\\.)+[A-Za-z]{2,}`;
const URI_TEXT = `([\\w.~!$&'()*+,;=:@/?-]|%${HEX}{2})*`;

/** Patterns for `format`. Each keeps to the usual spellings, on which validators agree. */
export const STRING_FORMATS: Readonly<Record<string, string>> = {
  date: DATE,
  time: TIME,
  "date-time": `${DATE}T${TIME}`,
  duration: `P((\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)(${HOURS})?|${HOURS}|\\d+W)`,
  email: `${WORD}([._+-]${WORD})*@${DOMAIN}`,
  hostname: "([a-z0-9](-?[a-z0-9]){0,20}\\.){0,4}[a-z]{2,20}",
  ipv4: `(${OCTET}\\.){3}${OCTET}`,
  ipv6: `(${GROUP}:){7}${GROUP}|(${GROUP}(:${GROUP}){0,3})?::(${GROUP}(:${GROUP}){0,2})?`,
  uri: `https?://(${DOMAIN}|localhost)(:[1-9]\\d{0,3})?([/?]${URI_TEXT})?(#${URI_TEXT})?`,
  uuid: `${HEX}{8}-${HEX}{4}-[1-8]${HEX}{3}-[89abAB]${HEX}{3}-${HEX}{12}`,
};
