// Opens a model's vision tower as far as its headers: in the model's own folder, or in a GGUF projector.
import { loadCodebooks } from "@plumbline/codecs";
import { type Graph, GraphBuilder, receive, weightsOf } from "@plumbline/ir";
import { LlmError, quote } from "../base/errors.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { quantized } from "../checkpoint/quantize.js";
import { readGgufHeader } from "../formats/gguf/header.js";
import { floatTensor, readSafetensors } from "../formats/safetensors/header.js";
import { Settings, unsupported } from "../formats/settings.js";
import { byName, type Tensor, type Tensors } from "../formats/tensor.js";
import { CONFIG } from "../hub/choose.js";
import { corrupt, type ModelFile } from "../hub/files.js";
import type { Taps, Tower, TowerConfig } from "../models/parts/tower.js";
import type { TowerGeometry } from "../models/parts/vision.js";
import { Weights } from "../models/parts/weights.js";

/** llama.cpp's limit for Qwen. Attention's cost grows with the square of this. */
const MOST_TOKENS = 4096;
const POSITION_TABLE = "v.position_embd.weight";
/** A projector may hold an audio tower too. */
const AUDIO = /^(a|mm\.a)\./;

export interface OpenTower {
  readonly tower: Tower;
  readonly config: TowerConfig;
  readonly geometry: TowerGeometry;
  /** It takes "patches" and "positions", and gives "tokens". */
  readonly graph: Graph;
  readonly tensors: Tensors;
  /** The host reads this, since a tile's size decides which rows it needs. */
  readonly table: Tensor;
  readonly taps: Taps;
  readonly isInterleaved: boolean;
  /** The file to download before any weight is read, if the model's own do not hold the tower. */
  readonly file?: ModelFile;
}

interface Found extends Pick<OpenTower, "tower" | "config" | "file">, Pick<TowerGeometry, "stated"> {
  readonly stored: Tensors;
}

function noImages(
  { config }: Checkpoint,
  why: string,
  fix = "use a model that takes images, such as Qwen3.5.",
): LlmError {
  return new LlmError("wrong-task", `This ${config.architecture} model cannot take an image: ${why}.`, fix);
}

function canonical(stored: Tensor, { modules, parameters = {} }: Tower["transformers"]): Tensor {
  const [layer = ""] = stored.name.match(/(?<=\.)\d+(?=\.)/) ?? [];
  const path = `.${stored.name.replace(/(?<=\.)\d+(?=\.)/, "#").replace(".linear.", ".")}`;
  const [, module, kind] = path.match(/^(.*)\.(\w+)$/) ?? [];
  const whole = Object.keys(parameters).find((each) => path.endsWith(`.${each}`));
  const known = Object.keys(modules).find((each) => module?.endsWith(`.${each}`));
  if (whole) return { ...stored, name: parameters[whole] };
  if (known) return { ...stored, name: `${modules[known].replace("#", layer)}.${kind}` };
  throw unsupported(`Tensor ${quote(stored.name)} is not supported: the vision tower has no use for it.`);
}

async function findInFolder(checkpoint: Checkpoint, towers: readonly Tower[]): Promise<Found> {
  const { text, stored } = checkpoint;
  const json = (text.kind === "files" && (await text.readJson(CONFIG))) || {};
  const whole = Settings.of(CONFIG, json);
  const tower = towers.find(({ transformers }) => transformers.modelTypes.includes(String(json.model_type)));
  if (!tower || !whole.has("vision_config")) throw noImages(checkpoint, `its ${CONFIG} has no vision_config`);
  const { transformers: dialect } = tower;
  const stated = whole.section("vision_config");
  const vision = new Settings(CONFIG, (key) => stated.get(key) ?? dialect.defaults[key], stated.nameOf(""));
  const entries = await Promise.all(stored.files.map((file) => readSafetensors(file)));
  const own = entries.flat().filter(({ name }) => dialect.owns.test(name));
  if (own.length === 0) throw noImages(checkpoint, "its files have no vision weights");
  const tensors = own.map((entry) => canonical(floatTensor(entry), dialect));
  return { tower, config: dialect.read(vision, whole), stored: byName(tensors, own[0].file) };
}

async function findInProjector(checkpoint: Checkpoint, towers: readonly Tower[]): Promise<Found> {
  const file = await checkpoint.projector();
  if (!file) {
    const fix = "if it is a vision model, put its mmproj file beside it, or name that with `mmproj`.";
    throw noImages(checkpoint, "no mmproj file was found for its GGUF", fix);
  }
  const header = await readGgufHeader(file);
  Settings.of(file.label, { "general.architecture": header.metadata.get("general.architecture") }).pick(
    "general.architecture",
    { clip: true },
  );
  const keys = new Settings(file.label, (key) => header.metadata.get(`clip.${key}`), "clip.");
  const types = Object.fromEntries(towers.map((tower) => [tower.gguf.projectorType, tower]));
  const tower = keys.pick(keys.has("vision.projector_type") ? "vision.projector_type" : "projector_type", types);
  const tensors = header.tensors(AUDIO);
  await loadCodebooks(tensors.map(({ format }) => format));
  const stated = (key: string): unknown => keys.get(`vision.${key}`);
  return { tower, config: tower.gguf.read(keys), stored: byName(tensors, file), file, stated };
}

function expectAllUsed(graph: Graph, tensors: Tensors): void {
  const used = new Set([POSITION_TABLE, ...weightsOf(graph.nodes).map(({ name }) => name)]);
  const unused = [...tensors.keys()].find((name) => !used.has(name));
  if (unused) throw unsupported(`Tensor ${quote(unused)} is not supported: the vision tower has no use for it.`);
}

export async function openTower(checkpoint: Checkpoint): Promise<OpenTower> {
  const { family, container, config: text } = checkpoint;
  const towers = await family.towers?.();
  if (!towers) throw noImages(checkpoint, "its family is run for text alone");
  const find = container === "gguf" ? findInProjector : findInFolder;
  const { tower, config, stored, file, stated } = await find(checkpoint, towers);
  const owner = file ?? checkpoint.stored.files[0];
  const unpacked = [...stored.values()].flatMap((tensor) => tower.unpack(tensor, config, stored, container));
  const tensors = byName(unpacked, owner);
  // A tower suffers more than a language model from fewer bits.
  const layers = checkpoint.quant ? unpacked.filter(({ name }) => name.startsWith("v.blk.")) : [];
  for (const tensor of quantized(layers, "q8_0", { warn() {} })) tensors.set(tensor.name, tensor);

  const plain = [...tensors].map(([name, { read: _, ...weight }]) => [name, weight] as const);
  const weights = new Weights(new Map(plain), config.epsilon, container);
  const { rows } = weights.get(POSITION_TABLE, { columns: config.hidden });
  const { taps, mostSide } = tower.positions(rows, config, container);
  const builder = new GraphBuilder();
  const patches = receive(builder, 3 * config.patch ** 2).named("patches");
  const result = tower.graph(patches, receive(builder, config.hidden).named("positions"), weights, config);
  if (result.width !== text.hidden) {
    throw corrupt(
      owner,
      `gives an image rows of ${result.width} values, and the model takes ${text.hidden}, so it is another model's.`,
    );
  }
  const graph = builder.finish(result.named("tokens"));
  expectAllUsed(graph, tensors);
  const geometry = {
    processor: tower.processor,
    tokenPixels: config.patch * config.merge,
    tilePixels: config.tilePixels,
    sidePixels: mostSide && Math.floor(mostSide / config.merge) * config.merge * config.patch,
    mostTokens: text.imageRows ?? MOST_TOKENS,
    stated,
  };
  const isInterleaved = tower.isInterleaved(stored.get("v.patch_embd.weight") as Tensor, container);
  return {
    tower,
    config,
    geometry,
    graph,
    tensors,
    table: tensors.get(POSITION_TABLE) as Tensor,
    taps,
    isInterleaved,
    file,
  };
}
