# The names that `--model` accepts. docs/guides/models-and-machines.md shows a custom model file.
# memory_gb is an estimate: the weights as stored, plus the working memory of a batch.
# short_reasons holds a reason to one plain sentence: the smallest models otherwise do not end it.

llama-3-8b:
  source: NousResearch/Meta-Llama-3-8B-Instruct # an ungated copy of Meta's
  licence: Meta Llama 3 Community License
  memory_gb: 20

llama-3.1-8b:
  source: unsloth/Meta-Llama-3.1-8B-Instruct
  licence: Llama 3.1 Community License
  memory_gb: 20

llama-3.1-8b-4bit:
  source: hugging-quants/Meta-Llama-3.1-8B-Instruct-AWQ-INT4
  licence: Llama 3.1 Community License
  memory_gb: 10

llama-3.1-70b:
  source: unsloth/Meta-Llama-3.1-70B-Instruct
  licence: Llama 3.1 Community License
  memory_gb: 160
  tensor_parallel: 4

llama-3.2-1b:
  source: unsloth/Llama-3.2-1B-Instruct
  licence: Llama 3.2 Community License
  memory_gb: 5

llama-3.2-3b:
  source: unsloth/Llama-3.2-3B-Instruct
  licence: Llama 3.2 Community License
  memory_gb: 10

smollm2-135m:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
  licence: Apache-2.0
  memory_gb: 3
  short_reasons: true

smollm2-360m:
  source: HuggingFaceTB/SmolLM2-360M-Instruct
  licence: Apache-2.0
  memory_gb: 4
  short_reasons: true

smollm2-1.7b:
  source: HuggingFaceTB/SmolLM2-1.7B-Instruct
  licence: Apache-2.0
  memory_gb: 8

smollm3-3b:
  source: HuggingFaceTB/SmolLM3-3B
  licence: Apache-2.0
  memory_gb: 10
