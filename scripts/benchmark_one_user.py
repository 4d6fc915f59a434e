"""Time `predict`, with its fit, for one user with increasing numbers of check-ins."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from benchmark_commands import measure_process
from synthetic_files import write_one_user

QUESTIONS = {"the next stay": [], "a given time": ["--at", "Saturday 15:00"]}


@click.command(help=__doc__)
@click.option(
    "--rows", "row_counts", multiple=True, type=int, default=[2_000, 20_000, 200_000, 2_000_000]
)
def main(row_counts: list[int]) -> None:
    click.echo(f"{'check-ins':>10}" + "".join(f"{question:>31}" for question in QUESTIONS))
    for row_count in row_counts:
        with TemporaryDirectory() as name:
            directory = Path(name)
            with ProcessPoolExecutor(1) as process:  # a child's peak memory starts at its parent's
                path = process.submit(write_one_user, directory, row_count).result()
            command = ["-m", "llm_mob_local", "predict", str(path)]
            results = (
                measure_process(directory, command + flags, "cache") for flags in QUESTIONS.values()
            )
            click.echo(f"{row_count:10,}{''.join(results)}")


if __name__ == "__main__":
    main()
