"""The options that determine how a model answers a prompt."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from llm_mob_local.errors import UserError
from llm_mob_local.llm.chat import ChatOptions
from llm_mob_local.methods.generate.answer import DEFAULT_REASON_TOKENS
from llm_mob_local.methods.generate.prompt_settings import PromptSettings
from llm_mob_local.options import option


class DecodingSettings(PromptSettings, frozen=True):
    temperature: Annotated[float, Field(ge=0, le=2)] = option(0.0, "0 takes the likeliest token.")
    decoding: Literal["constrained", "unconstrained"] = option(
        "constrained", "unconstrained parses the model's own text, and counts a failure as a miss."
    )
    reason_tokens: PositiveInt = option(DEFAULT_REASON_TOKENS, "The reason's maximum length.")
    thinking_tokens: NonNegativeInt = option(0, "Let the model think first, up to this length.")
    system_prompt: Annotated[Path, AfterValidator(Path.absolute)] | None = option(
        None, "A text file with the chat's system message.", "FILE"
    )

    @model_validator(mode="after")
    def _check_reason_tokens(self) -> Self:
        if self.reason_tokens != DEFAULT_REASON_TOKENS and not self.reason:
            raise ValueError("--reason-tokens has no effect with --no-reason: give one")
        return self

    def load_chat_options(self) -> ChatOptions:
        system_prompt = _read_system_prompt(self.system_prompt) if self.system_prompt else ""
        return ChatOptions(system_prompt, thinking=self.thinking_tokens > 0)


def _read_system_prompt(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise UserError(
            f"Cannot read {path} ({error.strerror}). Give --system-prompt a text file."
        ) from error
    except UnicodeDecodeError as error:
        raise UserError(f"The system prompt {path} is not UTF-8. Save it as UTF-8.") from error
    if not text:
        raise UserError(
            f"{path} is empty. Write the system message in it, or omit --system-prompt."
        )
    return text
