"""Downloads SmolLM2-135M-Instruct, and writes it as a Q8_0 GGUF file: to_gguf.py FOLDER OUT.gguf

Ollama's own import of this checkpoint gives a model that can't follow the worked examples, and
llama.cpp's converter needs torch. .ci/services.sh runs this in an environment of its own.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
# By name, since a mirror may not list a model's files.
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def add_architecture(out, config):
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(out, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {each["content"] for each in tokenizer["added_tokens"]}
    words = sorted(vocabulary, key=vocabulary.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(words)
    out.add_token_types(
        [gguf.TokenType.CONTROL if word in special else gguf.TokenType.NORMAL for word in words]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)
    out.add_add_bos_token(False)


def read_tensors(path):
    """Each tensor of a safetensors file, widened from bfloat16, which numpy lacks."""
    raw = np.memmap(path, mode="r")
    header_end = 8 + int(raw[:8].view("<u8")[0])
    for name, entry in json.loads(bytes(raw[8:header_end])).items():
        if name != "__metadata__":
            start, end = (header_end + at for at in entry["data_offsets"])
            widened = np.array(raw[start:end]).view("<u2").astype("<u4") << 16
            yield name, widened.view("<f4").reshape(entry["shape"])


def add_tensors(out, config, folder):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, data in read_tensors(folder / "model.safetensors"):
        if heads := rotary.get(name.split(".")[-2]):
            # llama.cpp interleaves the two halves of each rotary pair.
            data = data.reshape(heads, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if data.ndim == 2 else gguf.GGMLQuantizationType.F32
        out.add_tensor(
            names.get_name(name, (".weight",)), gguf.quantize(data, kind), raw_dtype=kind
        )


def main(folder, target):
    for name in FILES:
        hf_hub_download(MODEL, name, revision=REVISION, local_dir=folder)
    config = json.loads((folder / "config.json").read_bytes())
    out = gguf.GGUFWriter(target, "llama")
    add_architecture(out, config)
    add_tokenizer(out, folder)
    add_tensors(out, config, folder)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
