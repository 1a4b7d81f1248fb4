"""Converts the default CPU model to GGUF. conda-forge's llama.cpp comes without its converter."""

import json
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from seasoned.core.settings import CPU_MODEL

_LAYER_TENSORS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "shared_mlp.output_linear": "ffn_down",
}


def model_file(name):
    return Path(hf_hub_download(CPU_MODEL, name))


def convert(path, weights="Q8_0"):
    """Every layer of this model is plain attention, so it is written as the dense `granite`."""
    config = json.loads(model_file("config.json").read_text())
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "granite")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{weights}"])
    _add_shape(writer, config)
    _add_tokenizer(writer, config)
    kind = gguf.GGMLQuantizationType[weights]
    for name, tensor in _tensors(config):
        values = tensor.float().numpy()
        if values.ndim == 1:
            writer.add_tensor(f"{name}.weight", values)
        else:
            writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)


def _add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer, config):
    tokenizer = json.loads(model_file("tokenizer.json").read_text())
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    tokens |= {number: token["content"] for number, token in added.items()}

    def kind(number):
        if number not in added:
            return gguf.TokenType.NORMAL
        return gguf.TokenType.CONTROL if "|" in tokens[number] else gguf.TokenType.USER_DEFINED

    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list([tokens[number] for number in numbers])
    writer.add_token_types([kind(number) for number in numbers])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(model_file("chat_template.jinja").read_text())


def _tensors(config):
    weights = load_file(model_file("model.safetensors"))
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    yield "token_embd", weights["model.embed_tokens.weight"]
    yield "output_norm", weights["model.norm.weight"]
    for layer in range(config["num_hidden_layers"]):
        for theirs, ours in _LAYER_TENSORS.items():
            tensor = weights[f"model.layers.{layer}.{theirs}.weight"]
            if ours in heads:
                # transformers rotates a head's two halves, and llama.cpp its neighbouring pairs.
                halves = tensor.reshape(heads[ours], 2, -1, tensor.shape[1])
                tensor = halves.transpose(1, 2).reshape(tensor.shape)
            yield f"blk.{layer}.{ours}", tensor
        gate, up = weights[f"model.layers.{layer}.shared_mlp.input_linear.weight"].chunk(2)
        yield f"blk.{layer}.ffn_gate", gate
        yield f"blk.{layer}.ffn_up", up
