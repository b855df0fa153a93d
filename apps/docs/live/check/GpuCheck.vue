<script setup lang="ts">
import type { Report } from "@plumbline/conform";
import { proxy } from "comlink";
import { computed, ref, shallowRef, watch } from "vue";
import BackendChoice from "../BackendChoice.vue";
import { countOf } from "../format.js";
import StartStop from "../StartStop.vue";
import { useGpu } from "../use-gpu.js";
import { useWorker } from "../use-worker.js";
import { verdictOf } from "./verdict.js";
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

const gpu = useGpu();
const stopped = ref(false);

const failures = computed(
  () => report.value?.cases.filter((each) => each.status === "failed" && !each.deviceLost) ?? [],
);
const failedIn = (suite: string): number => failures.value.filter(({ id }) => id.split(":")[0] === suite).length;
const verdict = computed(() => {
  const stage = busy.value ? "running" : files.value ? "done" : stopped.value || error.value ? "stopped" : "idle";
  return verdictOf({ stage, gpu: gpu.value, backend: backend.value, report: report.value, total: total.value });
});

function clear(): void {
  report.value = undefined;
  files.value = undefined;
  error.value = undefined;
  stopped.value = false;
}

function stop(): void {
  terminate();
  stopped.value = true;
}

function update(soFar: Report, count: number): void {
  // One may be on its way as the reader stops the check.
  if (!busy.value) return;
  report.value = soFar;
  total.value = count;
}

function start(): void {
  clear();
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

watch([backend, scope], clear);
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
      <StartStop
        class="end"
        :label="backend === 'cpu' ? 'Check the CPU' : 'Check the GPU'"
        :can-start="!busy && backend !== undefined"
        :can-stop="busy"
        @start="start"
        @stop="stop"
      />
    </div>

    <div class="pane">
      <div role="status" :aria-busy="busy">
        <p class="verdict" :class="verdict.tone">{{ verdict.sentence }}</p>
        <p class="quiet">{{ verdict.detail }}</p>
      </div>
      <progress v-if="busy && report" :value="report.cases.length" :max="total" aria-label="Cases checked" />
      <p v-if="error" class="error" role="alert">{{ error }}</p>
      <p v-for="{ id, reason } in failures.slice(0, SHOWN_FAILURES)" :key="id" class="error">{{ id }}: {{ reason }}</p>
      <p v-if="failures.length > SHOWN_FAILURES" class="quiet">
        The report has {{ countOf(failures.length - SHOWN_FAILURES, "more failure") }}.
      </p>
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
        <tr v-for="{ suite, passed, worstRatio } in report.suites" :key="suite">
          <td class="mono suite">{{ suite }}</td>
          <td class="number">{{ passed }}</td>
          <td class="number" :class="failedIn(suite) > 0 ? 'bad' : 'quiet'">{{ failedIn(suite) }}</td>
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

.suite {
  width: 45%;
}

.ratio {
  display: flex;
  gap: 10px;
  align-items: center;
  white-space: nowrap;
  font-family: var(--vp-font-family-mono);
}

@media (max-width: 480px) {
  .ratio progress {
    display: none;
  }
}

.footer span {
  flex: 1;
}
</style>
