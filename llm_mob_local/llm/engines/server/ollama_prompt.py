"""The prompt fields of a request to Ollama, with the chat template's date frozen.

`api/show` returns the template that Ollama would apply: a Go template or, in newer releases, the
GGUF file's Jinja template. A request can override only the former, so the latter is rendered here
and sent as a `raw` prompt.
"""

import logging
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from llm_mob_local.errors import UserError
from llm_mob_local.llm.chat import ChatOptions
from llm_mob_local.llm.tokenizer import FROZEN_DATE, escape_special_tokens, render_chat

log = logging.getLogger(__name__)

_CONTROL_TOKEN_TYPE = 3  # in GGUF's `tokenizer.ggml.token_type`
_GO_DATE_FUNCTIONS = re.compile(r"\b(currentDate|yesterdayDate)\b")
_JINJA_STATEMENT = re.compile(r"\{%[-+]?\s*(for|if|set|macro)\b")
_IDENTITY_TEMPLATE = "{{ .Prompt }}"  # shown for a model with a RENDERER or with no template


class OllamaPrompt:
    def __init__(self, details: Mapping[str, Any], count_tokens: Callable[[str], int]) -> None:
        """`details` is the verbose response of `api/show`. `count_tokens` measures a raw prompt."""
        self._count_tokens = count_tokens
        metadata = details["model_info"]
        tokens = metadata.get("tokenizer.ggml.tokens") or ()
        token_types = metadata.get("tokenizer.ggml.token_type") or ()
        self._control_tokens = {
            token
            for token, token_type in zip(tokens, token_types, strict=False)
            if token_type == _CONTROL_TOKEN_TYPE
        }
        self._special_tokens = {
            f"{name}_token": tokens[token_id]
            for name in ("bos", "eos")
            if tokens and (token_id := metadata.get(f"tokenizer.ggml.{name}_token_id")) is not None
        }
        template = details.get("template", "")
        self._jinja_template = template if _JINJA_STATEMENT.search(template) else None
        go_template, date_count = _GO_DATE_FUNCTIONS.subn(f'"{FROZEN_DATE:%Y-%m-%d}"', template)
        self._go_fields = {"template": go_template} if date_count else {}
        self._can_think = "thinking" in (details.get("capabilities") or ())
        has_renderer = "\nRENDERER " in details.get("modelfile", "")
        self._reads_system_prompt = has_renderer or ".System" in template or ".Messages" in template
        if self._jinja_template and (details.get("system") or details.get("messages")):
            log.warning("The Modelfile's SYSTEM and MESSAGE lines need a Go TEMPLATE: skipped.")
        if template == _IDENTITY_TEMPLATE and not has_renderer:
            log.warning(
                "Ollama has no chat template for this model, so it reads each prompt as plain "
                "text. Unless it is a base model, upgrade Ollama or set TEMPLATE in its Modelfile."
            )

    def build_fields(self, message: str, options: ChatOptions) -> dict[str, object]:
        message = escape_special_tokens(message, self._control_tokens)
        system_prompt = escape_special_tokens(options.system_prompt, self._control_tokens)
        if self._jinja_template is None:
            if system_prompt and not self._reads_system_prompt:
                raise UserError(
                    "The model's TEMPLATE in Ollama ignores a system message. Omit "
                    "--system-prompt, and put its text in the prompt."
                )
            fields = {"system": system_prompt, "think": options.thinking and self._can_think}
            return {"prompt": message, **fields, **self._go_fields}
        options = options._replace(system_prompt=system_prompt)
        prompt = render_chat(self._jinja_template, message, self._special_tokens, options)
        return {"prompt": prompt.removeprefix(self._automatic_bos), "raw": True}

    @cached_property
    def _automatic_bos(self) -> str:
        """The BOS token if Ollama prepends it to a raw prompt, which metadata need not state."""
        bos_token = self._special_tokens.get("bos_token", "")
        return bos_token if bos_token and self._count_tokens(bos_token) > 1 else ""
