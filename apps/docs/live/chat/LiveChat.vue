<script setup lang="ts">
import { computed, nextTick, ref, useTemplateRef, watch } from "vue";
import BackendChoice from "../BackendChoice.vue";
import { formatCount } from "../format.js";
import StartStop from "../StartStop.vue";
import { useGpu } from "../use-gpu.js";
import ChatTurn from "./ChatTurn.vue";
import { MODELS } from "./models.js";
import StoredModels from "./StoredModels.vue";
import { useChat } from "./use-chat.js";

const { saved, activity, ask, stop, destroyDevice, unload } = useChat();
const gpu = useGpu();
const backend = ref<"gpu" | "cpu">();
const paced = ref(true);
const log = useTemplateRef("log");

const canAsk = computed(() => !activity.busy && backend.value !== undefined);
const canSend = computed(() => canAsk.value && saved.value.draft.trim() !== "");
const canDestroy = computed(
  () => activity.busy && activity.backend === "gpu" && saved.value.turns.at(-1)?.destroyedAt === undefined,
);

async function scrollToEnd(): Promise<void> {
  await nextTick();
  log.value?.scrollTo({ top: log.value.scrollHeight });
}

function put(question: string): void {
  // With no real GPU the CPU is not the reader's choice, and `auto` has the library say why it was taken.
  const cpu = gpu.value?.adapter?.software === false ? "cpu" : "auto";
  ask(question, { model: saved.value.model, backend: backend.value === "gpu" ? "gpu" : cpu, paced: paced.value });
  scrollToEnd();
}

function send(): void {
  if (!canSend.value) return;
  put(saved.value.draft);
  saved.value.draft = "";
}

/** A button in the log vanishes when it is pressed, and would take the keyboard's focus with it. */
function putFromLog(question: string): void {
  log.value?.focus({ preventScroll: true });
  put(question);
}

function retry(question: string): void {
  saved.value.turns.pop();
  putFromLog(question);
}

watch(
  () => saved.value.model,
  (model) => {
    paced.value = model === "toy";
  },
);
watch([backend, () => saved.value.model], unload);
// This runs before the new text is drawn: the log follows it only if the reader is at the end.
watch(
  [saved, activity],
  () => {
    const { scrollHeight = 0, scrollTop = 0, clientHeight = 0 } = log.value ?? {};
    if (scrollHeight - scrollTop - clientHeight < 2) scrollToEnd();
  },
  { deep: true },
);
</script>

<template>
  <section class="live chat" aria-label="Chat">
    <div class="controls">
      <label class="field">
        <span>Model</span>
        <select v-model="saved.model" :disabled="activity.busy">
          <option v-for="({ label }, name) in MODELS" :key="name" :value="name">{{ label }}</option>
        </select>
      </label>
      <BackendChoice v-model="backend" :disabled="activity.busy" />
      <label class="check"><input v-model="paced" type="checkbox" :disabled="activity.busy"> Reading pace</label>
    </div>

    <div ref="log" class="log" role="log" aria-label="Conversation" :aria-busy="activity.busy" tabindex="0">
      <div v-if="saved.turns.length === 0" class="welcome">
        <p class="quiet">{{ MODELS[saved.model].about }}</p>
        <button
          v-for="each in MODELS[saved.model].questions"
          :key="each"
          type="button"
          :disabled="!canAsk"
          @click="putFromLog(each)"
        >
          {{ each }}
        </button>
      </div>
      <ChatTurn
        v-for="(turn, index) in saved.turns"
        :key="index"
        :turn="turn"
        :writing="activity.busy && index === saved.turns.length - 1"
        :can-retry="canAsk && index === saved.turns.length - 1"
        @retry="retry(turn.question)"
      />
      <p v-if="activity.busy && activity.waitingFor" class="quiet">{{ activity.waitingFor }}</p>
    </div>

    <form class="compose" @submit.prevent="send">
      <input v-model="saved.draft" type="text" aria-label="Message" placeholder="Ask something" autocomplete="off">
      <StartStop label="Send" :can-start="canSend" :can-stop="activity.busy" @start="send" @stop="stop" />
    </form>

    <div class="footer">
      <p class="meter">
        <template v-if="activity.backend">
          <strong role="status">{{ activity.backend.toUpperCase() }}</strong>
          <span v-if="activity.rate"
            >{{ formatCount(activity.rate) }} tokens/s{{ activity.paced ? ", paced" : "" }}</span
          >
        </template>
        <span v-else-if="backend === 'cpu'" class="quiet">No GPU device in use</span>
      </p>
      <button type="button" class="danger" :aria-disabled="!canDestroy" @click="canDestroy && destroyDevice()">
        Destroy the GPU device
      </button>
    </div>
    <p v-for="(notice, index) in activity.notices" :key="index" class="small-print notice">{{ notice }}</p>
    <StoredModels :busy="activity.busy" :unload="unload" />
    <p v-if="saved.turns.length > 0" class="small-print">
      The conversation stays until you close this tab.
      <button type="button" class="link" :disabled="activity.busy" @click="saved.turns = []">New chat</button>
    </p>
  </section>
</template>

<style scoped>
.log {
  display: flex;
  flex-direction: column;
  gap: 12px;
  height: 300px;
  padding: 16px;
  overflow-y: auto;
  font-size: 15px;
  outline-offset: -2px;
}

.welcome {
  display: grid;
  gap: 8px;
  justify-items: center;
  max-width: 340px;
  margin: auto;
  text-align: center;
}

.welcome p {
  padding-bottom: 8px;
}

.compose {
  display: flex;
  gap: 8px;
  padding: 0 16px 16px;
}

.compose input {
  flex: 1;
}

.meter {
  display: flex;
  gap: 10px;
  font-variant-numeric: tabular-nums;
}
</style>
