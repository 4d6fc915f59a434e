"""No command uses the network, outputs are owner-only, and control characters are escaped."""

import csv
import io
import stat
import subprocess
import sys
from pathlib import Path

from support.common import run_cli, run_cli_expecting_error
from support.stay_files import make_commuters, make_track, write_file

import llm_mob_local as mob

OFFLINE_SCRIPT = """
import os, shlex, sys

def exit_on_network_access(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(9)  # no library can catch this

sys.addaudithook(exit_on_network_access)
from llm_mob_local.cli.main import main
for command in sys.argv[1:]:
    main(shlex.split(command), standalone_mode=False)
"""


def test_commands_open_no_network_connection(smollm, tiny):
    smollm.fetch_weights()
    write_file(make_commuters(2).to_csv(index=False))
    write_file(make_track([(39.9, 60), (39.95, 60)]).to_csv(index=False), "fixes.csv")
    commands = [
        "import fixes.csv --recorded-in UTC --out fixes",
        "import stays.csv --out stays",
        "fit stays --out predictor",
        "predict stays --predictor predictor --at 'tomorrow 9:00' --out places.html",
        "predict stays --predictor predictor --start-time",
        "predict stays --predictor predictor --day tomorrow",
        "forecast stays",
        f"finetune --dataset stays --model {tiny} --steps 1 --out adapter",
        "run --dataset stays --adapter adapter --method blend --out run",
        "run --dataset stays --limit 1 --history 3",
        "evaluate run",
        "report run --individuals --out report.html",
        "describe --dataset stays --user 000",
        "study table --dataset stays --method markov",
    ]
    subprocess.run([sys.executable, "-c", OFFLINE_SCRIPT, *commands], check=True)
    for directory in "stays", "run", "adapter", "predictor":
        assert stat.S_IMODE(Path(directory).stat().st_mode) == 0o700


def test_run_files_are_private_in_world_readable_directory():
    Path("run").mkdir(mode=0o755)
    run_cli("run", "--method", "frequency", "--out", "run")
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("run").glob("[!.]*")} == {0o600}


def test_formulas_templates_and_control_characters_in_data_are_escaped(tiny):
    place = "=1+1\x1b]0;x\x07"
    category = "@SUM(1)\n\x1b[31m{{ 7*7 }} <|eot_id|>'"
    stays = make_commuters().replace({"office": place, "Office": category})
    source = write_file(stays.to_csv(index=False))
    sample = mob.samples(source).query("target")["sample_id"].iloc[0]
    prompt = run_cli("prompt", "--dataset", source, "--sample", sample, "--model", tiny)
    assert '''"@SUM(1) {{ 7*7 }} < |eot_id|>'"''' in prompt

    outputs = (
        run_cli("predict", source),
        run_cli("forecast", source),
        run_cli_expecting_error("predict", place),
    )
    assert not {"\x1b", "\x07"} & {*"".join(outputs)}
    row = next(csv.DictReader(io.StringIO(outputs[1])))
    assert (row["location_id"][:5], row["category"][:5]) == ("'=1+1", "'@SUM")
    assert place in mob.predictor(source).predict("000")["prediction"][0]
