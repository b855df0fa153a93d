// Draws benchmarks.svg from the ratios in the tables of the benchmarks page, so that the figures stand once.
import { readFileSync, writeFileSync } from "node:fs";

const page = new URL("../apps/docs/reference/benchmarks.md", import.meta.url);
const [LEFT, UNIT, BAR, ROW] = [270, 200, 11, 30];
const SERIES = { prompt: "#d9822b", decode: "#2b7bd9" };

let heading;
const rows = readFileSync(page, "utf8")
  .split("\n")
  .flatMap((line) => {
    heading = line.match(/^## ([^:]+)/)?.[1] ?? heading;
    const ratios = [...line.matchAll(/\| ([\d.]+)×/g)].map((match) => Number(match[1]));
    return ratios.length === 2 && /:i?q/.test(line)
      ? { label: `${heading}, ${line.split("|")[1].trim()}`, ratios }
      : [];
  });

const text = (x, y, words, style = "") => `<text x="${x}" y="${y}" ${style}>${words}</text>`;
const colours = Object.values(SERIES);
const bars = rows.flatMap(({ label, ratios }, index) => {
  const top = 34 + index * ROW;
  const drawn = ratios.flatMap((ratio, series) => [
    `<rect x="${LEFT}" y="${top + series * BAR}" width="${Math.round(ratio * UNIT)}" height="${BAR - 1}" fill="${colours[series]}" />`,
    text(LEFT + Math.round(ratio * UNIT) + 4, top + series * BAR + 9, `${ratio.toFixed(2)}×`, 'font-size="10"'),
  ]);
  return [text(LEFT - 8, top + 15, label, 'text-anchor="end"'), ...drawn];
});
const [width, height] = [
  LEFT + (Math.max(...rows.flatMap(({ ratios }) => ratios)) + 0.25) * UNIT,
  40 + rows.length * ROW,
].map(Math.round);
const svg = [
  `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">`,
  "<title>Plumbline's speed as a multiple of native llama.cpp's</title>",
  '<rect width="100%" height="100%" fill="white" />',
  `<path d="M${LEFT + UNIT} 24V${height}" stroke="#999" stroke-dasharray="3" />`,
  text(LEFT + UNIT, 18, "llama.cpp", 'text-anchor="middle"'),
  ...Object.entries(SERIES).map(([name, colour], index) => text(LEFT + 60 * index, 18, name, `fill="${colour}"`)),
  ...bars,
];
writeFileSync(new URL("benchmarks.svg", page), `${svg.join("\n  ")}\n</svg>\n`);
