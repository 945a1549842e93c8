"""What peers.py runs in the peers' own environment."""

import json
import sys
from pathlib import Path

_LAYER_PARTS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def four_bit(out, file, accuracy_level):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(
        onnx.load(file), block_size=32, is_symmetric=True, accuracy_level=int(accuracy_level)
    )
    quantiser.process()
    onnx.save(quantiser.model.model, out)


def to_gguf(out, weights, config):
    import gguf
    import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
    from safetensors.numpy import load_file

    sizes, tensors = json.loads(Path(config).read_text()), load_file(weights)
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_context_length(sizes["max_position_embeddings"])
    writer.add_embedding_length(sizes["hidden_size"])
    writer.add_feed_forward_length(sizes["intermediate_size"])
    writer.add_block_count(sizes["num_hidden_layers"])
    writer.add_head_count(sizes["num_attention_heads"])
    writer.add_head_count_kv(sizes["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(sizes["rms_norm_eps"])
    writer.add_rope_freq_base(sizes["rope_theta"])
    writer.add_vocab_size(sizes["vocab_size"])
    writer.add_tokenizer_model("none")
    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    for layer in range(sizes["num_hidden_layers"]):
        names |= {f"model.layers.{layer}.{old}": f"blk.{layer}.{new}" for old, new in _LAYER_PARTS.items()}
    for old, new in names.items():
        array = tensors[f"{old}.weight"]
        if new.endswith(("attn_q", "attn_k")):
            # It rotates neighbours, where Transformers rotates the two halves of a head.
            array = (
                array.reshape(-1, 2, sizes["head_dim"] // 2, array.shape[1])
                .swapaxes(1, 2)
                .reshape(array.shape)
            )
        writer.add_tensor(f"{new}.weight", array.astype("float16" if array.ndim == 2 else "float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    {"four_bit": four_bit, "to_gguf": to_gguf}[sys.argv[1]](*sys.argv[2:])
