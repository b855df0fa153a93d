<script setup lang="ts">
import { useLocalStorage } from "@vueuse/core";
import { computed, onMounted, ref, shallowRef } from "vue";
import StartStop from "../StartStop.vue";
import { useWorker } from "../use-worker.js";
import CodeEditor from "./CodeEditor.vue";
import type { Problem } from "./evaluate.js";
import matmul from "./programs/matmul.ts?raw";
import race from "./programs/race.ts?raw";
import softmax from "./programs/softmax.ts?raw";
import type { Outcome, PlaygroundApi } from "./worker.js";

const PRESETS = { Softmax: softmax, "A 4-bit matmul": matmul, "A race": race };

const { busy, error, run, terminate } = useWorker<PlaygroundApi>(
  () => new Worker(new URL("./worker.ts", import.meta.url), { type: "module" }),
);
type Preset = keyof typeof PRESETS;
const nothing = { preset: "Softmax" as Preset, edits: {} as Partial<Record<Preset, string>> };
const saved = useLocalStorage("plumbline-playground", nothing, { initOnMounted: true });
const source = computed({
  get: () => saved.value.edits[saved.value.preset] ?? PRESETS[saved.value.preset],
  set(text) {
    saved.value.edits[saved.value.preset] = text === PRESETS[saved.value.preset] ? undefined : text;
  },
});
const outcome = shallowRef<Outcome>();
const problem = shallowRef<Problem>();
/** The text that the outcome or the problem is of. */
const ran = ref("");

function start(): void {
  // The last program may never end.
  if (busy.value) terminate();
  outcome.value = undefined;
  problem.value = undefined;
  ran.value = source.value;
  run(
    async (api) => api.run(ran.value),
    (result) => {
      if ("problem" in result) problem.value = result;
      else outcome.value = result;
    },
  );
}

function choose({ target }: Event): void {
  saved.value.preset = (target as HTMLSelectElement).value as Preset;
  start();
}

function reset(): void {
  source.value = PRESETS[saved.value.preset];
  start();
}

onMounted(start);
</script>

<template>
  <section class="live" aria-label="Kernel playground" :aria-busy="busy">
    <div class="controls">
      <label class="field">
        <span>Example</span>
        <select :value="saved.preset" @change="choose">
          <option v-for="(_, name) in PRESETS" :key="name" :value="name">
            {{ name }}{{ saved.edits[name] === undefined ? "" : " (edited)" }}
          </option>
        </select>
      </label>
      <button v-if="saved.edits[saved.preset] !== undefined" type="button" @click="reset">Reset</button>
      <StartStop class="end" label="Run" can-start :can-stop="busy" @start="start" @stop="terminate" />
    </div>
    <CodeEditor :key="saved.preset" v-model="source" :problem="problem" @run="start" />
    <p v-if="!busy && (outcome || problem) && ran !== source" class="pane quiet stale">
      What follows is from before your last edit. Run the program again.
    </p>
    <p v-if="error" class="pane error" role="alert">{{ error }}</p>
    <p v-else-if="problem" class="pane error" role="alert">
      {{ problem.line ? `Line ${problem.line}: ` : "" }}{{ problem.problem }}
    </p>
    <p v-else-if="!outcome" class="pane quiet" role="status">{{ busy || !ran ? "Running…" : "Stopped." }}</p>
    <template v-else>
      <p class="pane" :class="outcome.verdict.ok ? 'good' : 'error'" role="status">{{ outcome.verdict.text }}</p>
      <div class="columns">
        <div class="pane">
          <h2>WGSL</h2>
          <pre class="mono" tabindex="0">{{ outcome.wgsl }}</pre>
        </div>
        <div>
          <table class="mono">
            <thead>
              <tr>
                <th>output</th>
                <th v-for="name in outcome.backends" :key="name">{{ name }}</th>
              </tr>
            </thead>
            <tbody>
              <tr v-for="{ place, values } in outcome.rows" :key="place">
                <td class="quiet">{{ place }}</td>
                <td v-for="(value, index) in values" :key="index" :class="{ differs: value !== values[0] }">
                  {{ value }}
                </td>
              </tr>
            </tbody>
          </table>
        </div>
      </div>
    </template>
  </section>
</template>

<style scoped>
.live .stale {
  padding-bottom: 0;
}

pre {
  margin: 0;
  overflow-x: auto;
  font-size: 12px;
}

.differs {
  color: var(--vp-c-brand-1);
  font-weight: 600;
}
</style>
