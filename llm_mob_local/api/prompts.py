"""`prompt`."""

import os
from pathlib import Path
from typing import Any

from llm_mob_local.api.arguments import DataSource, configure_source, partition_options
from llm_mob_local.api.option_fields import OPTIONS_NOT_IN_PROMPT
from llm_mob_local.api.signatures import expand_options
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments.prompts import reconstruct_run_prompt, render_sample_prompt
from llm_mob_local.methods.registry import create_method
from llm_mob_local.options import format_flag


@expand_options(RunOptions, method_options=True, unlisted={"dataset", *OPTIONS_NOT_IN_PROMPT})
def prompt(
    data: DataSource, sample: int | None = None, method: str | None = None, **options: Any
) -> str:
    """Return the exact text that the language model reads for one sample.

    The prompt of "generate" is inside the model's chat template only if `model` is set.

    Args:
        data: As for `run`, or a run directory, which then supplies all the options.
        sample: The `sample_id` of a validation or test target. The default is the first target
            of `split`, or the first sample of the run.
        method: "generate" (the default), "rank" or "blend".

    Returns:
        The prompt.

    Example:
        >>> print(mob.prompt("demo", history=3))
        >>> print(mob.prompt("demo", split="valid", template="Lately: {{ context }}"))
    """
    if isinstance(data, str | os.PathLike) and Path(data, "run.json").is_file():
        if options or method:
            conflicting_option = next(iter(options), "method")
            raise UserError(
                f"A run has its own options. Leave out {format_flag(conflicting_option)}."
            )
        return reconstruct_run_prompt(Path(data), sample)
    run_options, method_options = partition_options(RunOptions, options)
    config, in_memory_data = configure_source(RunOptions, data, run_options)
    method_options = config.get_method_defaults(method) | method_options
    method_instance = create_method(method, method_options, "generate", config.task)
    return render_sample_prompt(method_instance, config.open(in_memory_data), config, sample)
