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
SETTLE = """
    SELECT id, store_id, customer, amount, round(amount * 0.029, 2) AS fee, upper(currency) AS currency,
        paid_at, memo
    FROM payments WHERE status <> 'void'"""
# Less the rows that the table refuses.
RULE = f"{SETTLE} AND amount >= 0"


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
    """Pairs rows by id, which no two payments share. A row that is there twice shows as one pair too many."""
    compare = f"""SELECT count(*) FILTER (WHERE ROW(due.*) IS DISTINCT FROM ROW(stored.*)),
            count(*) - (SELECT count(*) FROM ({RULE}) AS due)
        FROM ({RULE}) AS due FULL JOIN {table} AS stored ON stored.id = due.id"""
    # Both sides are on disk in about the order of their ids, so a merge is quickest.
    plan = "SET work_mem = '1GB'; SET enable_hashjoin = off; SET jit = off"
    wrong, extra = call(postgres.command(plan, compare)).strip().split("|")
    if (wrong, extra) != ("0", "0"):
        raise Failure(f"{who} gave a wrong result: {wrong} ids differ, and {extra} rows should not be there")


def verify_file(postgres: Postgres, csv: Path, who: str, header: bool = False) -> None:
    """For a result in a CSV file. Its amounts are taken as they are, with no rounding."""
    create = """CREATE UNLOGGED TABLE found (LIKE settlements);
        ALTER TABLE found ALTER amount TYPE numeric, ALTER fee TYPE numeric"""
    load = rf"\copy found FROM pstdin (FORMAT csv, HEADER {'match' if header else 'false'}, ENCODING 'UTF8')"
    with csv.open("rb") as rows:
        call(postgres.command(create, load), stdin=rows)
    verify(postgres, who, "found")
    call(postgres.command("DROP TABLE found"))
