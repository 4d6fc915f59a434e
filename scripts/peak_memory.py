"""Measure the peak memory of a `generate` run in int8, loading included."""

import resource
import subprocess
import sys
from tempfile import TemporaryDirectory

import click


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--model", default="smollm3-3b")
@click.option("--limit", default=20, help="FSQ validation samples.")
def main(model: str, limit: int) -> None:
    with TemporaryDirectory() as output_directory:
        arguments = f"run --dataset fsq --split valid --quantization int8 --limit {limit}".split()
        model_arguments = "--model", model, "--out", output_directory
        subprocess.run(
            [sys.executable, "-m", "llm_mob_local", *arguments, *model_arguments], check=True
        )
    unit = 2 ** (30 if sys.platform == "darwin" else 20)
    click.echo(f"Peak: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / unit:.2f} GiB")


if __name__ == "__main__":
    main()
