"""Makes scaled/: tiny FP8 and NVFP4 checkpoints and their logits, with the tools that define each format.

    pip install torch llmcompressor nvidia-modelopt
    python test/goldens/scaled-models.py [NAME...]
"""

import copy
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

OUT = Path(__file__).parent / "scaled"
VOCABULARY = 32
TOKENS = 9
SHAPE = dict(vocab_size=VOCABULARY, hidden_size=64, num_hidden_layers=1, num_attention_heads=4, num_key_value_heads=1,
             head_dim=16, intermediate_size=128, max_position_embeddings=128, bos_token_id=0, eos_token_id=1,
             pad_token_id=None, tie_word_embeddings=False)
MIXTURE = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=64)


def random_model(model_type="llama", **settings):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **{**SHAPE, **settings}))
    model.config.architectures = [type(model).__name__]
    for name, parameter in model.named_parameters():
        values = torch.randn_like(parameter)
        if parameter.ndim == 1:
            parameter.data = 1 + values / 4
        else:
            # Rows and matrices of unlike sizes, so that a scale from the wrong place shows.
            sizes = (0.3 + torch.rand(*parameter.shape[:-1], 1)) * (0.6 + torch.rand(*parameter.shape[:-2], 1, 1))
            parameter.data = values * sizes / parameter.shape[-1] ** 0.5
    return model.eval()


def calibration():
    return torch.randint(VOCABULARY, (2, 12))


def linears(model):
    return {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}


def with_compressed_tensors(folder, model, **recipe):
    """Each maker writes a checkpoint, and returns a float model of its weights and how each module rounds its input."""
    from compressed_tensors.quantization import disable_quantization
    from compressed_tensors.quantization.lifecycle.forward import forward_quantize
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"a": 0}, "a")), pad_token="a")
    rows = calibration().tolist()
    dataset = Dataset.from_dict({"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]})
    with tempfile.TemporaryDirectory() as source:
        model.save_pretrained(source)
        model = oneshot(model=AutoModelForCausalLM.from_pretrained(source), processor=tokenizer, dataset=dataset,
                        recipe=QuantizationModifier(**recipe), num_calibration_samples=len(rows), pipeline="basic")
        twin = copy.deepcopy(model)
        model.save_pretrained(folder, save_compressed=True)

    rounders = {}
    for name, module in linears(twin).items():
        scheme = getattr(module, "quantization_scheme", None)
        if scheme:
            module.weight.data = forward_quantize(module, module.weight, "weight", scheme.weights)
            disable_quantization(module)
        if scheme and scheme.input_activations:
            rounders[name] = lambda x, m=module, args=scheme.input_activations: forward_quantize(m, x, "input", args)
    return twin, rounders


def with_transformers(folder, model, block):
    """Its FP8 products need CUDA, so compressed-tensors does their rounding: a dynamic scale for each block of a row."""
    from types import SimpleNamespace

    from compressed_tensors.quantization import QuantizationArgs, fake_quantize
    from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=block, modules_to_not_convert=["lm_head"])
    quantizer = Fp8Quantize(SimpleNamespace(quantization_config=config))
    tensors = model.state_dict()
    quantized = [name for name in linears(model) if name != "lm_head"]
    tensors.update(quantizer.convert({f"{name}.weight": tensors[f"{name}.weight"] for name in quantized}))
    model.config.quantization_config = config.to_dict()
    model.config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    args = QuantizationArgs(num_bits=8, type="float", strategy="group", group_size=block[1], dynamic=True)
    rounder = lambda x: fake_quantize(x, *compute_dynamic_scales_and_zp(x, args, None), args)
    loading = dict(quantization_config=FineGrainedFP8Config(dequantize=True), dtype=torch.float32)
    return AutoModelForCausalLM.from_pretrained(folder, **loading), dict.fromkeys(quantized, rounder)


def with_modelopt(folder, model, preset):
    """Its simulated NVFP4 needs CUDA too, so the logits come from its real quantizers, run on the exported scales."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    twin = copy.deepcopy(model)
    rows = calibration()
    export_hf_checkpoint(mtq.quantize(model, getattr(mtq, preset), lambda each: each(rows)), export_dir=folder)
    stored = load_file(folder / "model.safetensors")

    def in_nvfp4(x, scale):
        codes, scales, _ = NVFP4QTensor.quantize(x, 16, weights_scaling_factor_2=scale)
        return codes.dequantize(torch.float32, scale=scales, double_scale=scale, block_sizes={-1: 16})

    def in_fp8(x, scale):
        return FP8QTensor.quantize(x, scale)[0].dequantize(torch.float32, scale=scale)

    rounders = {}
    for name, module in linears(twin).items():
        if f"{name}.input_scale" in stored:
            is_nvfp4 = f"{name}.weight_scale_2" in stored
            rounded = in_nvfp4 if is_nvfp4 else in_fp8
            module.weight.data = rounded(module.weight, stored[f"{name}.weight_scale" + "_2" * is_nvfp4])
            rounders[name] = lambda x, rounded=rounded, scale=stored[f"{name}.input_scale"]: rounded(x, scale)
    return twin, rounders


def logits_of(model, tokens, rounders, noise=0.0):
    def hook(rounder):
        return lambda _, inputs: rounder(inputs[0] * (1 + noise * torch.randn_like(inputs[0])))

    hooks = [model.get_submodule(name).register_forward_pre_hook(hook(each)) for name, each in rounders.items()]
    logits = model(tokens[None]).logits[0]
    for each in hooks:
        each.remove()
    return logits


def save_expected(folder, model, rounders):
    """Takes tokens for which no activation lies near a tie, where the order of a sum would decide its code."""
    while True:
        tokens = torch.randint(VOCABULARY, (TOKENS,))
        declared = logits_of(model, tokens, rounders)
        if all((logits_of(model, tokens, rounders, 2e-6) - declared).abs().max() < 1e-4 for _ in range(12)):
            break
    expected = {"input_ids": tokens.int(), "logits": logits_of(model, tokens, {}), "declared": declared}
    save_file(expected, folder / "expected.safetensors")


def nvfp4_mixture(folder, **settings):
    return with_compressed_tensors(folder, random_model("qwen3_moe", **MIXTURE, **settings), targets="Linear",
                                   scheme="NVFP4", ignore=["lm_head", "re:.*mlp.gate$"])


def float_group(targets, weights, inputs):
    return dict(targets=targets, weights=dict(num_bits=8, type="float", **weights),
                input_activations=dict(num_bits=8, type="float", **inputs))


# Attention has static scales for whole tensors, the rest a scale for each channel and token. The keys stay floats.
MIXED = dict(
    attention=float_group(["re:.*self_attn"], dict(strategy="tensor"), dict(strategy="tensor")),
    rest=float_group(["Linear"], dict(strategy="channel"), dict(strategy="token", dynamic=True)),
)
# The keys' 16 rows fill half a block.
BLOCKS = dict(blocks=float_group(["Linear"], dict(strategy="block", block_structure=[32, 64]),
                                 dict(strategy="group", group_size=64, dynamic=True)))

MAKERS = {
    "compressed-fp8-mixed": lambda to: with_compressed_tensors(
        to, random_model(), config_groups=MIXED, ignore=["re:.*k_proj"]),
    "compressed-fp8-block": lambda to: with_compressed_tensors(
        to, random_model(), config_groups=BLOCKS, ignore=["lm_head"]),
    # Published Qwen3 mixtures are renormalized, and a GGUF cannot say otherwise.
    "compressed-nvfp4-moe": lambda to: nvfp4_mixture(to, norm_topk_prob=True),
    "compressed-nvfp4-moe-unnormalized": lambda to: nvfp4_mixture(to, norm_topk_prob=False),
    # Blocks this narrow fit no carrier.
    "transformers-fp8": lambda to: with_transformers(to, random_model("qwen3", intermediate_size=48), (16, 16)),
    "modelopt-fp8": lambda to: with_modelopt(to, random_model(intermediate_size=64), "FP8_DEFAULT_CFG"),
    "modelopt-nvfp4": lambda to: with_modelopt(to, random_model(), "NVFP4_DEFAULT_CFG"),
}

KEPT = {"config.json", "hf_quant_config.json", "model.safetensors"}

with torch.no_grad():
    for name in sys.argv[1:] or MAKERS:
        torch.manual_seed(7)
        folder = OUT / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        model, rounders = MAKERS[name](folder)
        for file in folder.iterdir():
            if file.name not in KEPT:
                file.unlink()
        save_expected(folder, model, rounders)
