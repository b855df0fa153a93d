<script setup lang="ts">
import { computed, nextTick, ref, useTemplateRef, watch } from "vue";
import BackendChoice from "../BackendChoice.vue";
import { formatCount, messageOf } from "../format.js";
import StartStop from "../StartStop.vue";
import { useGpu } from "../use-gpu.js";
import Attachments from "./Attachments.vue";
import { attachmentOf, MAX_ATTACHMENTS } from "./attachment.js";
import ChatTurn from "./ChatTurn.vue";
import { MODELS } from "./models.js";
import StoredModels from "./StoredModels.vue";
import type { Question } from "./turn.js";
import { useChat } from "./use-chat.js";

const { saved, activity, ask, stop, destroyDevice, unload } = useChat();
const gpu = useGpu();
const backend = ref<"gpu" | "cpu">();
const paced = ref(true);
const log = useTemplateRef("log");
const picker = useTemplateRef("picker");
const refusal = ref<string>();

const canAsk = computed(() => !activity.busy && backend.value !== undefined);
const canSend = computed(() => canAsk.value && (saved.value.draft.trim() !== "" || saved.value.images.length > 0));
const canDestroy = computed(
  () => activity.busy && activity.backend === "gpu" && saved.value.turns.at(-1)?.destroyedAt === undefined,
);

async function scrollToEnd(): Promise<void> {
  await nextTick();
  log.value?.scrollTo({ top: log.value.scrollHeight });
}

function put(question: Question): void {
  const isChanging = Boolean(question.images?.length) && saved.value.model !== "vision";
  if (isChanging) saved.value.model = "vision";
  // With no real GPU the CPU is not the reader's choice, and `auto` has the library say why it was taken.
  const cpu = gpu.value?.adapter?.software === false ? "cpu" : "auto";
  ask(question, {
    model: saved.value.model,
    backend: backend.value === "gpu" ? "gpu" : cpu,
    paced: paced.value && !isChanging,
  });
  scrollToEnd();
}

function send(): void {
  if (!canSend.value) return;
  put({ question: saved.value.draft, images: saved.value.images });
  Object.assign(saved.value, { draft: "", images: [] });
  refusal.value = undefined;
}

async function attach(files: readonly File[]): Promise<void> {
  refusal.value = undefined;
  for (const file of files) {
    try {
      const attachment = await attachmentOf(file);
      if (saved.value.images.length === MAX_ATTACHMENTS)
        throw new Error(`A message here takes ${MAX_ATTACHMENTS} images.`);
      saved.value.images.push(attachment);
    } catch (error) {
      refusal.value = messageOf(error);
    }
  }
}

/** Text that is dropped or pasted is left to the browser. */
function receive(event: Event, data: DataTransfer | null): void {
  if (!data?.types.includes("Files")) return;
  // Copied cells and paragraphs come with a picture of themselves.
  if (event.type === "paste" && data.types.includes("text/rtf")) return;
  event.preventDefault();
  if (event.type !== "dragover") attach([...data.files]);
}

function pick({ target }: Event): void {
  const input = target as HTMLInputElement;
  attach([...(input.files ?? [])]);
  input.value = "";
}

/** A button in the log vanishes when it is pressed, and would take the keyboard's focus with it. */
function putFromLog(question: Question): void {
  log.value?.focus({ preventScroll: true });
  put(question);
}

function retry(question: Question): void {
  saved.value.turns.pop();
  putFromLog(question);
}

watch(
  () => saved.value.model,
  (model) => {
    paced.value = model === "toy";
  },
);
// A question with an image changes the model itself, and loads the new one.
watch([backend, () => saved.value.model], () => activity.busy || unload());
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
  <section
    class="live chat"
    aria-label="Chat"
    @dragover="receive($event, $event.dataTransfer)"
    @drop="receive($event, $event.dataTransfer)"
    @paste="receive($event, $event.clipboardData)"
  >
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
          @click="putFromLog({ question: each })"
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
        @retry="retry(turn)"
      />
      <p v-if="activity.busy && activity.waitingFor" class="quiet">{{ activity.waitingFor }}</p>
    </div>

    <div v-if="saved.images.length > 0 || refusal" class="pending">
      <Attachments :images="saved.images" removable @remove="saved.images.splice($event, 1)" />
      <p v-if="saved.images.length > 0 && saved.model !== 'vision'" class="quiet">
        {{ MODELS.vision.name }} will answer, since it takes images. It is a download of 515 MB.
      </p>
      <p v-if="refusal" class="error" role="alert">{{ refusal }}</p>
    </div>
    <form class="compose" @submit.prevent="send">
      <input ref="picker" type="file" accept="image/*" multiple hidden @change="pick">
      <button
        type="button"
        aria-label="Add an image"
        title="Add an image, or drop or paste one"
        @click="picker?.click()"
      >
        +
      </button>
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

.pending {
  display: grid;
  gap: 4px;
  padding: 0 16px 8px;
  font-size: 13px;
}

.compose {
  display: flex;
  flex-wrap: wrap;
  justify-content: flex-end;
  gap: 8px;
  padding: 0 16px 16px;
}

.compose input {
  flex: 1 1 200px;
}

.meter {
  display: flex;
  gap: 10px;
  font-variant-numeric: tabular-nums;
}
</style>
