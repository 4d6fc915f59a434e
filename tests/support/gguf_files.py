"""Convert a Llama checkpoint to a GGUF file, for llama.cpp and Ollama."""

import json

import gguf
from safetensors.torch import load_file


def write_gguf(checkpoint, path, pre_tokenizer):
    config, tokenizer = checkpoint.config, checkpoint.tokenizer.hf_tokenizer
    layer_count, kv_head_count, head_dim = checkpoint.cache_shape
    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(layer_count)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(kv_head_count)
    file.add_rope_dimension_count(head_dim)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_layer_norm_rms_eps(config.rms_norm_eps)

    tokens = {token_id: (text, gguf.TokenType.NORMAL) for text, token_id in tokenizer.vocab.items()}
    for token_id, token in tokenizer.added_tokens_decoder.items():
        tokens[token_id] = token.content, gguf.TokenType.CONTROL
    rows = [
        tokens.get(n, (f"[unused{n}]", gguf.TokenType.UNUSED)) for n in range(config.vocab_size)
    ]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre(pre_tokenizer)
    file.add_token_list([text for text, _ in rows])
    file.add_token_types([token_type for _, token_type in rows])
    file.add_token_merges([" ".join(pair) for pair in merges])
    file.add_bos_token_id(tokenizer.bos_token_id)
    file.add_eos_token_id(tokenizer.eos_token_id)
    file.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layer_count)
    for name, weight in load_file(*checkpoint.fetch_weight_files()).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # interleave each head's halves
            weight = (
                weight.view(-1, 2, head_dim // 2, weight.shape[1])
                .swapaxes(1, 2)
                .reshape(weight.shape)
            )
        file.add_tensor(names.get_name(name, [".weight"]), weight.float().numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path
