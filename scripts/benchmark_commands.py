"""Time each command and its API call on synthetic inputs of three sizes, with peak memory.

Each case runs in a new process. Later cases read the output of earlier ones, so a selected case's
prerequisites always run.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import synthetic_files

ROW_COUNTS = {"small": 5_000, "usual": 500_000, "large": 5_000_000}  # a fifth of them are targets
FILE_WRITERS = {
    "city.parquet": synthetic_files.write_city,
    "snap.txt": partial(synthetic_files.write_check_ins, "snap"),
    "foursquare.txt": partial(synthetic_files.write_check_ins, "foursquare"),
    "busy-spot.csv": synthetic_files.write_busy_spot,
    "Records.json": synthetic_files.write_records,
}
DATA_FLAGS, DATA_KEYWORDS = "--dataset import --targets loose", "targets='loose'"
# Each case's command and its call. OUT is the case's name, or "api" for the call.
CASES = {
    "import": ("import city.parquet --out OUT", "load('city.parquet').save('OUT')"),
    **{
        f"import-{Path(name).stem.lower()}": (f"import {name} --out OUT", f"load('{name}')")
        for name in [*FILE_WRITERS][1:]
    },
    "samples": (f"samples {DATA_FLAGS}", f"samples('import', {DATA_KEYWORDS})"),
    "frequency": (
        f"run {DATA_FLAGS} --method frequency --out OUT",
        f"run('import', 'frequency', {DATA_KEYWORDS}, out='OUT')",
    ),
    **{
        method: (
            f"run {DATA_FLAGS} --method {method} --limit 10 --out OUT",
            f"run('import', '{method}', {DATA_KEYWORDS}, limit=10)",
        )
        for method in ("habit", "generate")
    },
    "evaluate": ("evaluate frequency", "evaluate('frequency')"),
    "compare": ("compare frequency frequency", "compare(['frequency'] * 2).compute_differences()"),
    "report": ("report frequency --out OUT.html", "report('frequency', 'OUT.html')"),
    "prompt": (f"prompt {DATA_FLAGS} --sample 450", f"prompt('import', 450, {DATA_KEYWORDS})"),
    "finetune": (
        f"finetune {DATA_FLAGS} --steps 2 --out OUT",
        f"finetune('import', 'OUT', {DATA_KEYWORDS}, steps=2)",
    ),
    "study": (
        f"study ablation {DATA_FLAGS} --limit 2 --out OUT",
        f"study('ablation', 'import', {DATA_KEYWORDS}, limit=2, out='OUT')",
    ),
    "predict-first": ("predict import --user 1", "predictor('import').predict(1)"),
    "predict": ("predict import --user 2", "predictor('import').predict(2)"),
    "start-time": (
        "predict import --user 2 --start-time",
        "predictor('import').predict(2, start_time=True)",
    ),
    "day": (
        "predict import --user 2 --day Saturday",
        "predictor('import').predict_day('Saturday', 2)",
    ),
    "fit": ("fit import --out OUT", "predictor('import').save('OUT')"),
    "predict-saved": (
        "predict import --predictor fit --user 2 --at now",
        "load_predictor('fit', 'import').predict(2, 'now')",
    ),
    "forecast": ("forecast import --out OUT.parquet", "forecast('import')"),
    "forecast-areas": (
        "forecast import --area-metres 1000 --out OUT.html",
        "forecast('import', area_metres=1000)",
    ),
    "describe": ("describe --dataset import --user 1", "describe('import', 1)"),
}
PREREQUISITES = {"evaluate": "frequency", "compare": "frequency", "report": "frequency"}
PREREQUISITES |= {"predict": "predict-first", "predict-saved": "fit"}


def measure_process(directory: Path, arguments: list[str], cache: str) -> str:
    environment = os.environ | {"LLM_MOB_LOCAL_CACHE": str(directory / cache)}
    with (log := directory / "log").open("w") as file:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, env=environment, stdout=file, stderr=file
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(log.read_text())
    peak = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - start_time:7.1f} s {cpu_seconds:6.1f} s CPU {peak:5.2f} GB"


def time_case(directory: Path, name: str, with_api: bool) -> str:
    command, call = CASES[name]
    for file in FILE_WRITERS.keys() & command.split():
        with ProcessPoolExecutor(1) as process:  # a child inherits its parent's peak RSS
            process.submit(
                FILE_WRITERS[file], directory, ROW_COUNTS[directory.name]
            ).result().rename(directory / file)
    line = measure_process(
        directory, ["-m", "llm_mob_local", *command.replace("OUT", name).split()], "cache"
    )
    if with_api:
        code = f"import llm_mob_local as mob; mob.{call.replace('OUT', 'api')}"
        line += measure_process(directory, ["-c", code], "api-cache")
        shutil.rmtree(directory / "api", ignore_errors=True)
    return line


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice([*CASES]))
@click.option(
    "--size", "sizes", multiple=True, type=click.Choice([*ROW_COUNTS]), default=[*ROW_COUNTS]
)
@click.option("--api/--no-api", default=True, help="Whether to time the calls too.")
def main(cases: list[str], sizes: list[str], api: bool) -> None:
    selected_cases = {"import", *cases, *map(PREREQUISITES.get, cases)} if cases else CASES
    click.echo(f"{'':24}{'command':>31}{'API' * api:>31}")
    for size in sizes:
        with TemporaryDirectory() as scratch:
            (directory := Path(scratch, size)).mkdir()
            for name in [name for name in CASES if name in selected_cases]:
                click.echo(f"{size:6}{name:18}{time_case(directory, name, api)}")


if __name__ == "__main__":
    main()
