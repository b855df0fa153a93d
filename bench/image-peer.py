"""PyTorch's time, in float32, for the model and the image of image.mjs, from the processor's pixels."""

import json
import sys
import time

import torch
from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

threads, runs, layers, tower_layers = map(int, sys.argv[1:])
torch.set_num_threads(threads)
text = {"hidden_size": 1024, "intermediate_size": 3584, "num_attention_heads": 8, "num_key_value_heads": 2}
text.update(num_hidden_layers=layers, linear_num_value_heads=16, tie_word_embeddings=True)
vision = {"depth": tower_layers, "hidden_size": 768, "intermediate_size": 3072, "num_heads": 12, "out_hidden_size": 1024}
config = Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True)
model = Qwen3_5ForConditionalGeneration(config).eval()
ids = torch.tensor([[config.vision_start_token_id, *[config.image_token_id] * 768, config.vision_end_token_id, *range(8)]])
inputs = {"input_ids": ids, "mm_token_type_ids": (ids == config.image_token_id).int(), "logits_to_keep": 1}


def first_token():
    pixels = torch.rand(48 * 64, 2 * 3 * 16 * 16)
    started, before = time.perf_counter(), time.process_time()
    with torch.inference_mode():
        model(**inputs, pixel_values=pixels, image_grid_thw=torch.tensor([[1, 48, 64]])).logits.argmax()
    return round(1000 * (time.perf_counter() - started)), round(1000 * (time.process_time() - before))


ms, cpu_ms = sorted([first_token() for _ in range(1 + runs)][1:])[runs // 2]
print(json.dumps({"runtime": f"PyTorch {torch.__version__}", "ms": ms, "cpuMs": cpu_ms}))
