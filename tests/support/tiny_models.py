"""Small models with random weights, and tokenizers that behave like the Llama family's."""

from functools import cache

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from support.common import ROOT

BOS, EOT = "<|begin_of_text|>", "<|eot_id|>"
CHAT = (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\n"
    "Date: {{ strftime_now('%d %b %Y') }}<|eot_id|>"
    "{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)


@cache
def build_tokenizer(sentencepiece=False):
    """Imitate Llama 3: tokens of up to three digits, and a BOS from template and tokenizer."""
    tokenizer = Tokenizer(models.BPE())
    pieces = pre_tokenizers.Split(
        Regex(r"[ ▁]?\p{L}+|\d{1,3}|[ ▁]?[^\s▁\p{L}\d]+|\s|▁"), "isolated"
    )
    if sentencepiece:
        spaces = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([spaces, pieces])
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = ["\n", *map(chr, range(33, 127))]
    else:
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pieces, as_bytes])
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    corpus = [
        (ROOT / "prompts/next_place.jinja").read_text(),
        *(f'{{"prediction": [{n}, {n}], "reason": "The person goes."}}' for n in range(1000)),
    ]
    special_tokens = [BOS, EOT, "<|start_header_id|>", "<|end_header_id|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=1800,
        special_tokens=special_tokens,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(f"{BOS} $A", None, [(BOS, 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=BOS, eos_token=EOT, chat_template=CHAT
    )


def build_model(directory, architecture="llama", sentencepiece=False, weights=True, **changes):
    build_tokenizer(sentencepiece).save_pretrained(directory)
    shape = {
        "vocab_size": 1856,  # more than the tokenizer has, as in many real models
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 131072,
        "initializer_range": 0.15,  # enough for answers to depend on the prompt
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    config = AutoConfig.for_model(architecture, **shape | changes)
    config.save_pretrained(directory)
    if weights:
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return directory


def build_adapter(model_directory, directory, **settings):
    """Save a LoRA adapter with random weights, and return peft's model with it applied."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    config = LoraConfig(task_type="CAUSAL_LM", **settings)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(model_directory), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(directory)
    return model.eval()
