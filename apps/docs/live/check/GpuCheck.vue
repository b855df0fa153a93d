<script setup lang="ts">
import type { Report } from "@plumbline/conform";
import { proxy } from "comlink";
import { computed, ref, shallowRef } from "vue";
import BackendChoice from "../BackendChoice.vue";
import { formatCount } from "../format.js";
import { useWorker } from "../use-worker.js";
import type { CheckApi } from "./worker.js";

const SAMPLE = ["linear.formats:format=q4_0", "rms_norm", "silu_mul", "rope"];
const SHOWN_FAILURES = 10;

const { busy, error, run, terminate } = useWorker<CheckApi>(
  () => new Worker(new URL("./worker.ts", import.meta.url), { type: "module" }),
);
const backend = ref<"gpu" | "cpu">();
const scope = ref<"sample" | "all">("sample");
const report = shallowRef<Report>();
const total = ref(0);
const files = shallowRef<Record<string, string>>();

const failures = computed(() => report.value?.cases.filter(({ status }) => status === "failed") ?? []);
const verdict = computed(() => {
  if (!report.value) return busy.value ? "Starting…" : "Nothing has run yet.";
  const { cases, passed, failed, unsupported } = report.value;
  const done = `${formatCount(cases.length)} of ${formatCount(total.value)}`;
  if (!files.value) return busy.value ? `Checked ${done} cases…` : `Stopped after ${done} cases.`;
  return `${formatCount(passed)} passed, ${formatCount(failed)} failed, ${formatCount(unsupported)} unsupported.`;
});

function update(soFar: Report, count: number): void {
  report.value = soFar;
  total.value = count;
}

function start(): void {
  report.value = undefined;
  files.value = undefined;
  const filters = scope.value === "sample" ? SAMPLE : [];
  run(
    (api) => api.check(backend.value ?? "cpu", filters, proxy(update)),
    (written) => {
      files.value = written;
    },
  );
}

function download(extension: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: `plumbline-conformance.${extension}` }).click();
  URL.revokeObjectURL(href);
}
</script>

<template>
  <section class="live" aria-label="Check my GPU">
    <div class="controls">
      <BackendChoice v-model="backend" :disabled="busy" accept-software />
      <label class="field">
        <span>Cases</span>
        <select v-model="scope" :disabled="busy">
          <option value="sample">A quick sample</option>
          <option value="all">All, in minutes</option>
        </select>
      </label>
      <button type="button" class="primary end" :disabled="!backend" @click="busy ? terminate() : start()">
        {{ busy ? "Stop" : "Run the check" }}
      </button>
    </div>

    <div class="pane">
      <p class="verdict" :class="{ quiet: !report }" role="status" :aria-busy="busy">{{ verdict }}</p>
      <p v-if="report" class="quiet">On {{ report.adapter?.name ?? "the CPU" }}.</p>
      <progress v-if="busy && report" :value="report.cases.length" :max="total" aria-label="Cases checked" />
      <p v-if="error" class="error" role="alert">{{ error }}</p>
      <p v-for="{ id, reason } in failures.slice(0, SHOWN_FAILURES)" :key="id" class="error">{{ id }}: {{ reason }}</p>
    </div>

    <table v-if="report">
      <thead>
        <tr>
          <th>suite</th>
          <th class="number">passed</th>
          <th class="number">failed</th>
          <th>worst error / bound</th>
        </tr>
      </thead>
      <tbody>
        <tr v-for="{ suite, passed, failed, worstRatio } in report.suites" :key="suite">
          <td class="mono">{{ suite }}</td>
          <td class="number">{{ passed }}</td>
          <td class="number" :class="failed > 0 ? 'bad' : 'quiet'">{{ failed }}</td>
          <td>
            <span class="ratio">
              <progress :value="Math.min(worstRatio, 1)" aria-hidden="true" />
              {{ worstRatio.toFixed(2) }}
            </span>
          </td>
        </tr>
      </tbody>
    </table>

    <div v-if="files" class="footer">
      <span>Download the report</span>
      <button v-for="(text, extension) in files" :key="extension" type="button" @click="download(extension, text)">
        {{ extension.toUpperCase() }}
      </button>
    </div>
  </section>
</template>

<style scoped>
.verdict {
  font-size: 18px;
  font-weight: 600;
  font-variant-numeric: tabular-nums;
}

.ratio {
  display: flex;
  gap: 10px;
  align-items: center;
  white-space: nowrap;
  font-family: var(--vp-font-family-mono);
}

.footer span {
  flex: 1;
}
</style>
