"""The entry point. Commands import what they need when they run, so that `--help` is quick."""

import errno
import gc
import logging
import os
import sys
from collections import Counter
from typing import Any

import click

from llm_mob_local import __version__
from llm_mob_local.cli import data, description, experiments, forecast, prediction, results
from llm_mob_local.console.text import escape_control_characters
from llm_mob_local.errors import UserError, disable_flag_translation


class _CommandGroup(click.Group):
    """Reports the errors that a user can correct as messages, with no traceback."""

    def resolve_command(self, context: click.Context, arguments: list[str]) -> Any:
        """Reject a repeated single-value option, of which click would keep the last value."""
        name, command, command_arguments = super().resolve_command(context, arguments)
        if command:
            parsing_context = click.Context(command, context, name, resilient_parsing=True)
            parser = command.make_parser(parsing_context)
            *_, parsed_options = parser.parse_args(list(command_arguments))
            for option, count in Counter(parsed_options).items():
                if count > 1 and not option.multiple:
                    raise UserError(f"{option.opts[0]} is given {count} times. Give it once.")
        return name, command, command_arguments

    @disable_flag_translation()
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except UserError as error:
            raise click.ClickException(escape_control_characters(str(error))) from error
        except KeyboardInterrupt:
            click.echo("\nStopped. Run the same command to go on.", err=True)
            context.exit(130)
        except BrokenPipeError:
            raise  # click exits without a message
        except OSError as error:
            is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = (
                "Free some disk space" if is_disk_full else "Check the path and its permissions"
            )
            raise click.ClickException(
                escape_control_characters(f"{error}. {remedy}, ")
                + "then run the same command: it keeps what was finished."
            ) from error


class _EscapingFormatter(logging.Formatter):
    """Escapes control characters, as a log message may contain the user's data."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


@click.group(
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    commands=[
        data.import_data,
        prediction.fit_predictor,
        prediction.predict_stays,
        forecast.forecast_arrivals,
        description.describe_user,
        experiments.run_method,
        experiments.print_prompt,
        experiments.train_adapter,
        results.evaluate_run,
        results.compare_runs,
        results.create_report,
        experiments.run_study,
        data.print_samples,
        data.list_models,
        data.print_dataset_statistics,
        data.download_files,
    ],
)
@click.version_option(__version__)
def main() -> None:
    """Predict a person's next place with an open language model on your own machine."""
    gc.set_threshold(100_000)  # stays are numerous, long-lived and in no reference cycle
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_EscapingFormatter())
    logger = logging.getLogger("llm_mob_local")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)
