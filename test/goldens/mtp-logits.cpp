// Prints, as f32, the logits of llama.cpp's MTP head: three greedy drafts from each position from FIRST on.
// It drives the head as llama.cpp's common/speculative.cpp does. usage: mtp-logits LIBRARY_FOLDER MODEL.gguf FIRST TOKEN...
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "llama-ext.h"
#include "llama.h"

using Row = std::vector<float>;

static llama_context *contextOf(llama_model *model, llama_context_type type) {
  auto params = llama_context_default_params();
  params.ctx_type = type;
  params.n_threads = params.n_threads_batch = 1;
  params.type_k = params.type_v = GGML_TYPE_F32;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  llama_context *context = llama_init_from_model(model, params);
  llama_set_embeddings_nextn(context, true, type == LLAMA_CONTEXT_TYPE_MTP);
  return context;
}

/** Runs one row, and returns its hidden state. */
static Row step(llama_context *context, llama_token token, llama_pos position, const Row *previous) {
  llama_batch_ext *batch = llama_batch_ext_init(context);
  const llama_pos positions[4] = {position, position, position, 0};
  llama_batch_ext_add_token(batch, 0, token);
  llama_batch_ext_set_pos(batch, 0, positions);
  llama_batch_ext_set_output_logits(batch, 0, true);
  if (previous) llama_batch_ext_set_embd_state(batch, 0, {previous->data(), 1, previous->size()});
  if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) exit(1);
  llama_batch_ext_free(batch);
  const float *hidden = llama_get_embeddings_nextn_ith(context, 0);
  return Row(hidden, hidden + llama_model_n_embd(llama_get_model(context)));
}

int main(int count, char **arguments) {
  ggml_backend_load_all_from_path(arguments[1]);
  auto params = llama_model_default_params();
  params.load_mtp = true;
  llama_model *model = llama_model_load_from_file(arguments[2], params);
  llama_context *body = contextOf(model, LLAMA_CONTEXT_TYPE_DEFAULT), *head = contextOf(model, LLAMA_CONTEXT_TYPE_MTP);
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  Row previous(llama_model_n_embd(model));
  for (int position = 0; position + 4 < count; position++) {
    const llama_token token = atoi(arguments[position + 4]);
    Row hidden = previous;
    for (int draft = 0, last = token; draft < 3 && position >= atoi(arguments[3]); draft++) {
      hidden = step(head, last, position + draft, &hidden);
      const float *logits = llama_get_logits_ith(head, 0);
      fwrite(logits, sizeof(float), vocabulary, stdout);
      last = std::max_element(logits, logits + vocabulary) - logits;
    }
    llama_memory_seq_rm(llama_get_memory(head), 0, position, -1);
    step(head, token, position, &previous);
    previous = step(body, token, position, nullptr);
  }
}
