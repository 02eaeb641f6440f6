"""The input files, the tables, and the check of every result."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from bench.workloads import Workload
from scripts.servers import ROOT, Failure, Postgres

HERE = ROOT / "bench"
CACHE = ROOT / "target/bench"
SETTINGS = ("shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=30min")
RULE = """
    SELECT id, store_id, customer, amount, round(amount * 0.029, 2) AS fee, upper(currency), paid_at, memo
    FROM payments WHERE status <> 'void' AND amount >= 0"""


def call(command: Sequence[str], stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
    """Runs a program to its end, and returns its output unless that goes to a file."""
    done = subprocess.run(command, stdin=stdin, stdout=stdout or subprocess.PIPE, stderr=subprocess.PIPE)
    output = (done.stdout or b"").decode(errors="replace")
    if done.returncode != 0:
        errors = done.stderr.decode(errors="replace")
        raise Failure(f"{command[0]} ended with status {done.returncode}\n{output}{errors}")
    return output


def payments_file(rows: int, seed: int, bad_every: int) -> Path:
    path = CACHE / f"payments-{rows}-{seed}-{bad_every}.csv"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        with draft.open("wb") as output:
            generator = [sys.executable, "-X", "utf8", str(HERE / "payments.py")]
            call([*generator, str(rows), str(seed), str(bad_every)], stdout=output)
        draft.rename(path)
    return path


def fill_tables(postgres: Postgres, payments: Path) -> None:
    load = r"\copy payments FROM pstdin (FORMAT csv, HEADER, ENCODING 'UTF8')"
    with payments.open("rb") as rows:
        call(postgres.command((HERE / "schema.sql").read_text(), load, "VACUUM ANALYZE payments"), stdin=rows)


def write_halves(postgres: Postgres, halves: Sequence[Path]) -> None:
    """Saves the result's lower and upper ids in COPY's binary format."""
    for half, side in zip(halves, ("<=", ">"), strict=True):
        rows = f"{RULE} AND id {side} (SELECT max(id) / 2 FROM payments) ORDER BY id"
        with half.open("wb") as output:
            call(postgres.command(f"COPY ({rows}) TO STDOUT (FORMAT binary)"), stdout=output)


def reset(postgres: Postgres, workload: Workload) -> None:
    call(postgres.command(*workload.reset, "CHECKPOINT"))


def verify(postgres: Postgres, who: str) -> None:
    missing, extra = call(
        postgres.command(
            f"SELECT count(*) FROM ({RULE} EXCEPT ALL TABLE settlements) AS missing",
            f"SELECT count(*) FROM (TABLE settlements EXCEPT ALL {RULE}) AS extra",
        )
    ).split()
    if (missing, extra) != ("0", "0"):
        raise Failure(
            f"{who} gave a wrong result: {missing} rows are missing and {extra} should not be there"
        )
