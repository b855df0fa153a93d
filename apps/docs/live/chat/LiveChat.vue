<script setup lang="ts">
import { computed, ref, useTemplateRef, watch } from "vue";
import BackendChoice from "../BackendChoice.vue";
import { formatCount } from "../format.js";
import { tinyModelUrl } from "../tiny-model.js";
import { useChat } from "./use-chat.js";

const MODELS = {
  toy: {
    label: "Toy, bundled",
    about: "A 0.4 MB toy that recites a dozen answers about Plumbline. It runs in this tab.",
    questions: ["What happens if the GPU dies?", "What is Plumbline?", "Tell me a story."],
  },
  real: {
    label: "SmolLM2, 270 MB",
    about: "SmolLM2-135M-Instruct. Your first message downloads it from Hugging Face. It runs in this tab.",
    questions: ["Why is the sky blue?", "Write a short story about a builder."],
  },
};

const { state, busy, error, ask, stop, destroyDevice } = useChat();
const model = ref<keyof typeof MODELS>("toy");
const backend = ref<"gpu" | "cpu">();
const paced = ref(true);
const draft = ref("");
const log = useTemplateRef("log");

const canDestroy = computed(
  () => busy.value && state.backend === "gpu" && state.turns.at(-1)?.destroyedAt === undefined,
);

function send(question: string): void {
  if (busy.value || !backend.value || question.trim() === "") return;
  const file =
    model.value === "toy"
      ? { source: tinyModelUrl(), quant: "none" }
      : { source: "HuggingFaceTB/SmolLM2-135M-Instruct", quant: "q8_0" };
  draft.value = "";
  ask(question, { ...file, backend: backend.value }, paced.value);
}

/** A suggestion vanishes when it is chosen, and would take the keyboard's focus with it. */
function suggest(question: string): void {
  log.value?.focus({ preventScroll: true });
  send(question);
}

watch([model, backend], () => {
  Object.assign(state, { turns: [], notices: [], backend: undefined, rate: undefined });
  error.value = undefined;
});
watch(model, (chosen) => {
  paced.value = chosen === "toy";
});
watch(state, () => log.value?.scrollTo({ top: log.value.scrollHeight }), { flush: "post" });
</script>

<template>
  <section class="live chat" aria-label="Chat">
    <div class="controls">
      <label class="field">
        <span>Model</span>
        <select v-model="model" :disabled="busy">
          <option v-for="({ label }, name) in MODELS" :key="name" :value="name">{{ label }}</option>
        </select>
      </label>
      <BackendChoice v-model="backend" :disabled="busy" />
      <label class="check"><input v-model="paced" type="checkbox" :disabled="busy"> Reading pace</label>
    </div>

    <div ref="log" class="log" role="log" aria-label="Conversation" :aria-busy="busy" tabindex="0">
      <div v-if="state.turns.length === 0" class="welcome">
        <p class="quiet">{{ MODELS[model].about }}</p>
        <button
          v-for="each in MODELS[model].questions"
          :key="each"
          type="button"
          :disabled="!backend"
          @click="suggest(each)"
        >
          {{ each }}
        </button>
      </div>
      <template v-for="({ question, answer, destroyedAt }, index) in state.turns" :key="index">
        <p class="question">{{ question }}</p>
        <p class="answer">
          <span>{{ answer.slice(0, destroyedAt) }}</span>
          <template v-if="destroyedAt !== undefined">
            <mark>device destroyed</mark>
            <span>{{ answer.slice(destroyedAt) }}</span>
          </template>
        </p>
      </template>
      <p v-if="busy && state.waitingFor" class="quiet">{{ state.waitingFor }}</p>
      <p v-if="error" class="error" role="alert">{{ error }}</p>
    </div>

    <form class="compose" @submit.prevent="send(draft)">
      <input
        v-model="draft"
        type="text"
        aria-label="Message"
        placeholder="Ask something"
        autocomplete="off"
        maxlength="500"
      >
      <button type="button" class="primary" :disabled="!backend" @click="busy ? stop() : send(draft)">
        {{ busy ? "Stop" : "Send" }}
      </button>
    </form>

    <div class="footer">
      <p class="meter">
        <template v-if="state.backend">
          <strong role="status">{{ state.backend.toUpperCase() }}</strong>
          <span v-if="state.rate">{{ formatCount(state.rate) }} tokens/s{{ state.paced ? ", paced" : "" }}</span>
        </template>
        <span v-else-if="backend === 'cpu'" class="quiet">No GPU device in use</span>
      </p>
      <button type="button" class="danger" :aria-disabled="!canDestroy" @click="canDestroy && destroyDevice()">
        Destroy the GPU device
      </button>
    </div>
    <details v-if="state.notices.length > 0" class="notices">
      <summary>{{ state.notices.at(-1) }}</summary>
      <p v-for="(notice, index) in state.notices" :key="index">{{ notice }}</p>
    </details>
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

.question,
.answer {
  overflow-wrap: anywhere;
  white-space: pre-wrap;
}

.question {
  align-self: flex-end;
  max-width: 85%;
  padding: 6px 12px;
  border-radius: 12px 12px 2px;
  background: var(--vp-c-default-soft);
}

mark {
  margin: 0 2px 0 6px;
  padding: 2px 6px;
  border-radius: 4px;
  color: var(--vp-c-danger-1);
  background: var(--vp-c-danger-soft);
  font: 500 12px var(--vp-font-family-mono);
  white-space: nowrap;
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

.notices {
  padding: 0 16px 12px;
  color: var(--vp-c-text-2);
  background: var(--vp-c-bg-alt);
  font-size: 12px;
}

.notices summary {
  margin: 0;
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
  cursor: pointer;
}
</style>
