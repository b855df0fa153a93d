"""Makes the vision models that only a tower's tests read, and transformers' logits for them.

    python vision-models.py LLAMA_CPP_FOLDER [FUNCTION ...]
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import save_file

MODELS = Path(__file__).parent / "models"
KEPT_ROWS = 3


def picture(number, width, height):
    """As `drawnTile` in packages/llm/test/vision-fixtures.ts."""
    c, y, x = torch.meshgrid(torch.arange(3), torch.arange(height), torch.arange(width), indexing="ij")
    return ((3 * x * x + 7 * y + x * y + 50 * c + 31 * number) % 256).to(torch.uint8)


def config_of(name):
    return json.loads((MODELS / name / "config.json").read_text())


def randomize(model):
    torch.manual_seed(7)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, 0.5 if "pos" in name else tensor[0].numel() ** -0.5)
        else:
            tensor.normal_(0 if "bias" in name else 1, 0.2)
    return model


def random_model(config):
    return randomize(hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)).to(torch.bfloat16)


def write_expected(name, processor, sizes, token_pixels, placeholder):
    folder = MODELS / name
    model = hf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    ids, tiles = [20, 21, 22], []
    for number, (width, height) in enumerate(sizes):
        tiles.append({"position": len(ids), "width": width, "height": height})
        ids += [placeholder] * ((width // token_pixels) * (height // token_pixels)) + [30 + number, 40, 41]
    pixels = processor([picture(n, *size) for n, size in enumerate(sizes)], do_resize=False, return_tensors="pt")
    inputs = {key: value for key, value in pixels.items() if key != "num_soft_tokens_per_image"}

    def logits_after(input_ids):
        types = {} if "smolvlm" in name else {"mm_token_type_ids": (input_ids == placeholder).int()}
        wanted = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
        if "unified" in name:
            # Only with a static cache does it get the mask that llama.cpp has, and that the other Gemma 4 models have.
            wanted.update(cache_implementation="static", disable_compile=True)
        return model.generate(input_ids=input_ids, **inputs, **types, **wanted).logits[0][0]

    logits = torch.stack([logits_after(torch.tensor([ids[: len(ids) - back]])) for back in reversed(range(KEPT_ROWS))])
    save_file({"logits": logits.contiguous()}, folder / "expected-images.safetensors")
    (folder / "expected-images.json").write_text(json.dumps({"ids": ids, "tiles": tiles}) + "\n")


def write_model(name, model, processor, tokenizer_from, ggufs):
    folder = MODELS / name
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    processor.save_pretrained(folder)
    for file in ["tokenizer.json", "tokenizer_config.json"]:
        if ggufs:
            shutil.copyfile(MODELS / tokenizer_from / file, folder / file)
    for file in ggufs:
        flags = ["--outtype", "bf16", "--outfile", folder / file] + (["--mmproj"] if file == "mmproj.gguf" else [])
        subprocess.run([sys.executable, Path(sys.argv[1]) / "convert_hf_to_gguf.py", folder, *flags], check=True)


def gemma4_large():
    config = config_of("gemma4_vision")
    config["text_config"].update(use_bidirectional_attention="vision", hidden_size_per_layer_input=0, num_kv_shared_layers=0)
    config["vision_config"].update(standardize=True, use_clipped_linears=False, hidden_size=48, head_dim=24)
    processor = hf.Gemma4ImageProcessor(patch_size=4, max_soft_tokens=70)
    write_model("gemma4_vision_large", random_model(hf.Gemma4Config(**config)), processor, "gemma4_vision", ["model.gguf", "mmproj.gguf"])
    write_expected("gemma4_vision_large", processor, [(84, 72), (24, 60)], 12, 9)


def gemma4_unified():
    config = config_of("gemma4_vision")
    text = {**config["text_config"], "model_type": "gemma4_unified_text", "use_bidirectional_attention": "vision"}
    text.update(hidden_size_per_layer_input=0)
    vision = {"patch_size": 2, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 70}
    audio = {"audio_embed_dim": 8, "hidden_size": 8, "output_proj_dims": 8}
    whole = hf.Gemma4UnifiedConfig(text_config=text, vision_config=vision, audio_config=audio, image_token_id=9)
    processor = hf.Gemma4UnifiedImageProcessor(patch_size=2, max_soft_tokens=70)
    write_model("gemma4_vision_unified", random_model(whole), processor, "gemma4_vision", ["mmproj.gguf"])
    write_expected("gemma4_vision_unified", processor, [(42, 36), (12, 30)], 6, 9)


def smolvlm():
    text = {"model_type": "llama", "vocab_size": config_of("llama")["vocab_size"], "hidden_size": 32, "intermediate_size": 64}
    text.update(num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=1, max_position_embeddings=512, pad_token_id=0)
    # As in SmolVLM 2.2B, the patches leave some pixels over.
    vision = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision.update(image_size=38, patch_size=4)
    whole = hf.Idefics3Config(text_config=text, vision_config=vision, scale_factor=3, image_token_id=9)
    processor = hf.Idefics3ImageProcessor(do_image_splitting=False, max_image_size={"longest_edge": 38}, size={"longest_edge": 38})
    write_model("smolvlm_vision", random_model(whole), processor, "llama", ["mmproj.gguf"])
    write_expected("smolvlm_vision", processor, [(38, 38), (38, 38)], 12, 9)


def qwen4():
    text = hf.AutoModelForCausalLM.from_pretrained(MODELS / "qwen4_moe")
    vision = {"depth": 1, "hidden_size": 32, "num_heads": 2, "intermediate_size": 40, "patch_size": 4}
    vision.update(num_position_embeddings=16, out_hidden_size=text.config.hidden_size)
    whole = hf.Qwen4MoeConfig(text_config=text.config.to_dict(), vision_config=vision, image_token_id=9)
    whole.tie_word_embeddings = text.config.tie_word_embeddings
    model = hf.AutoModelForImageTextToText.from_config(whole, dtype=torch.bfloat16)
    randomize(model.model.visual)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    processor = hf.Qwen2VLImageProcessor(patch_size=4, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    write_model("qwen4_moe_vision", model, processor, None, [])
    write_expected("qwen4_moe_vision", processor, [(56, 40), (16, 24)], 8, 9)


if __name__ == "__main__":
    for make in [gemma4_large, gemma4_unified, smolvlm, qwen4]:
        if make.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            make()
