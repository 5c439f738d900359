"""Write a SmolLM2 checkpoint as GGUF, the only format that llama.cpp loads."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy the checkpoint's bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

CHECKPOINT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def convert(checkpoint: Path, target: Path, progress: Callable[[int, int], None]) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    out = gguf.GGUFWriter(target, "llama")
    _add_shape(out, config)
    _add_tokenizer(out, checkpoint)
    _add_tensors(out, checkpoint, config, progress)
    try:
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
    finally:
        out.close()


def _add_shape(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(out: gguf.GGUFWriter, checkpoint: Path) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    control = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(out)
    out.add_add_bos_token(False)


def _add_tensors(
    out: gguf.GGUFWriter,
    checkpoint: Path,
    config: dict[str, Any],
    progress: Callable[[int, int], None],
) -> None:
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]).mapping
    with safe_open(checkpoint / "model.safetensors", "numpy") as tensors:
        names = tensors.keys()
        for done, name in enumerate(names, 1):
            weight = tensors.get_tensor(name).astype(np.float32)
            if name.endswith("q_proj.weight"):
                weight = _interleave_rotary_halves(weight, config["num_attention_heads"])
            elif name.endswith("k_proj.weight"):
                weight = _interleave_rotary_halves(weight, config["num_key_value_heads"])
            # Norms stay whole: llama.cpp multiplies by them in float32 only.
            kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
            _, new_name = renamed[name.removesuffix(".weight")]
            out.add_tensor(f"{new_name}.weight", gguf.quantize(weight, kind), raw_dtype=kind)
            progress(done, len(names))


def _interleave_rotary_halves(weight: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Reorder a head's rows for llama.cpp, which rotates adjacent pairs and not two halves."""
    rows, columns = weight.shape
    return weight.reshape(heads, 2, -1, columns).swapaxes(1, 2).reshape(rows, columns)
