"""Times a trivial Python command in a job, against the same script alone over the same lines."""

import csv
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench import data
from bench.stage import Stage

JOB, SCRIPT = data.HERE / "jobs/command.yaml", data.HERE / "jobs/command.py"
ROUNDS = 3


def write_lines(payments: Path, lines: Path) -> int:
    """Writes what the job sends, and gives how many of the payments are large."""
    large = 0
    with payments.open(encoding="utf-8", newline="") as rows, lines.open("w", encoding="utf-8") as output:
        for number, row in enumerate(csv.DictReader(rows), start=1):
            members = (
                f'"{key}":{text if key == "amount" else json.dumps(text or None, ensure_ascii=False)}'
                for key, text in row.items()
            )
            output.write(f'{{"_row":{number},{",".join(members)}}}\n')
            large += float(row["amount"]) > 1000
    return large


def alone(lines: Path) -> float:
    # The environment is bare, since PYTHONUNBUFFERED would slow it.
    command, bare = [sys.executable, str(SCRIPT)], {"PYTHONIOENCODING": "utf-8"}
    with lines.open("rb") as rows:
        began = time.perf_counter()
        subprocess.run(command, stdin=rows, stdout=subprocess.DEVNULL, env=bare, check=True)
        return time.perf_counter() - began


def against_script(stage: Stage) -> None:
    payments, lines = data.payments_file(stage.rows, 1, 0), stage.servers.folder / "lines.jsonl"
    large = write_lines(payments, lines)
    config = stage.servers.folder / "command.yaml"
    script = {"command": {"run": [sys.executable, str(SCRIPT)]}}
    config.write_text(json.dumps({"resources": {"in": {"files": {"root": str(data.CACHE)}}, "it": script}}))
    stage.sql("DROP DATABASE IF EXISTS command", "CREATE DATABASE command")
    database = stage.postgres.url.rpartition("/")[0] + "/command"
    run = [stage.binary, "run", str(JOB), "--again", "--json", "--config", str(config)]
    run += ["--database-url", database, "-p", f"input={payments.stem}"]

    def in_job(*flags: str) -> float:
        began = time.perf_counter()
        [step] = json.loads(data.call([*run, *flags]))["steps"]
        data.require((step["written"], step["totals"]["large"]) == (stage.rows, str(large)), str(step))
        return time.perf_counter() - began

    rounds = [(alone(lines), in_job("--slots", "1"), in_job()) for _ in range(ROUNDS)]
    floor, *jobs = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    print(f"the script alone over {stage.rows:,} lines: {floor:.2f} s")
    for slots, seconds in zip(("one slot", "the default slots"), jobs, strict=True):
        print(f"  in a job with {slots}: {seconds:.2f} s, {seconds / floor:.2f}x")
