"""The input files, the tables, and the check of every result."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from scripts.servers import ROOT, Failure, Postgres

HERE = ROOT / "bench"
CACHE = ROOT / "target/bench"
SETTINGS = ("shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=30min")
RULE = """
    SELECT id, store_id, customer, amount, round(amount * 0.029, 2) AS fee, upper(currency) AS currency,
        paid_at, memo
    FROM payments WHERE status <> 'void' AND amount >= 0"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def require(holds: bool, what: str) -> None:
    if not holds:
        raise Failure(f"wrong result: {what}")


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


def verify(postgres: Postgres, who: str, table: str = "settlements") -> None:
    missing, extra = call(
        postgres.command(
            f"SELECT count(*) FROM ({RULE} EXCEPT ALL TABLE {table}) AS missing",
            f"SELECT count(*) FROM (TABLE {table} EXCEPT ALL {RULE}) AS extra",
        )
    ).split()
    if (missing, extra) != ("0", "0"):
        raise Failure(
            f"{who} gave a wrong result: {missing} rows are missing and {extra} should not be there"
        )


def verify_file(postgres: Postgres, csv: Path, who: str) -> None:
    """For a result in a CSV file with no header. Its amounts are taken as they are, with no rounding."""
    create = """CREATE UNLOGGED TABLE found (LIKE settlements);
        ALTER TABLE found ALTER amount TYPE numeric, ALTER fee TYPE numeric"""
    with csv.open("rb") as rows:
        call(postgres.command(create, r"\copy found FROM pstdin (FORMAT csv, ENCODING 'UTF8')"), stdin=rows)
    verify(postgres, who, "found")
    call(postgres.command("DROP TABLE found"))
