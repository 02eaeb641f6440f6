"""What is measured, and what it must reach. A workload also has a job file, and the peer's settings."""

from dataclasses import dataclass
from typing import Literal

from bench.data import RULE

COPY_IN = r"\copy settlements FROM pstdin (FORMAT binary)"
UPSERT_STAGED = """INSERT INTO settlements TABLE staged
    ON CONFLICT (id) DO UPDATE SET store_id = excluded.store_id, customer = excluded.customer,
        amount = excluded.amount, fee = excluded.fee, currency = excluded.currency,
        paid_at = excluded.paid_at, memo = excluded.memo
    WHERE (settlements.*) IS DISTINCT FROM (excluded.*)"""
EVEN_IDS_HALF_WRONG = f"""INSERT INTO settlements
    SELECT id, store_id, customer, amount, fee + (id % 4 = 0)::integer, currency, paid_at, memo
    FROM ({RULE}) AS settled WHERE id % 2 = 0 ORDER BY id"""


# Stands in a bar for the same runner's time on `load`.
CSV = "CSV"


@dataclass(frozen=True)
class Bar:
    """The speed that Batchline must reach, as a multiple of another runner's."""

    runner: str
    speed: float
    words: str


def faster(times: float, runner: str) -> Bar:
    return Bar(runner, times, f"{times:g}x {runner}")


def within(times: float, runner: str) -> Bar:
    return Bar(runner, 1 / times, f"within {times:g}x of the {runner}")


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    targets: tuple[Bar, ...]
    goals: tuple[Bar, ...]
    # A job that reads a file is given the file's name, less its ending, as `input`.
    source: Literal["file", "table"] = "file"
    ending: str = ".csv"
    destination: Literal["table", "collection", "file"] = "table"
    # One row in this many is refused by the table.
    bad_every: int = 0
    # What each of the floor's two psql sessions runs, with its half of the result on standard input.
    # `{half}` stands for the condition that picks its ids.
    floor: tuple[str, ...] = ()
    # What fills the emptied table before each run.
    preload: tuple[str, ...] = ()
    peer_uses_broker: bool = False
    # The cargo example that holds its own components. Its steps name a pool of the same name.
    program: str | None = None


def load_as(name: str, ending: str) -> Workload:
    return Workload(name, 2_000_000, targets=(within(1.5, CSV),), goals=(), ending=ending)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "load",
            2_000_000,
            targets=(faster(4, "stock"), within(1.25, "floor")),
            goals=(faster(2, "expert"),),
            floor=(COPY_IN,),
        ),
        load_as("jsonl", ".jsonl"),
        load_as("parquet", ".parquet"),
        load_as("gzip", ".csv.gz"),
        load_as("fixed", ".txt"),
        Workload("typed", 2_000_000, targets=(within(1.3, CSV),), goals=(), program="typed_load"),
        Workload(
            "copy",
            2_000_000,
            targets=(faster(2.5, "stock"), within(1.25, "floor")),
            goals=(within(1.1, "floor"),),
            source="table",
            floor=(r"\copy (SELECT * FROM payments WHERE {half}) TO '/dev/null' (FORMAT binary)", COPY_IN),
        ),
        Workload(
            "upsert",
            2_000_000,
            targets=(faster(2, "stock"), within(1.25, "floor")),
            goals=(within(1.1, "floor"),),
            floor=(
                "CREATE TEMPORARY TABLE staged (LIKE settlements)",
                r"\copy staged FROM pstdin (FORMAT binary)",
                UPSERT_STAGED,
            ),
            preload=(EVEN_IDS_HALF_WRONG, "VACUUM ANALYZE settlements"),
        ),
        Workload(
            "export",
            2_000_000,
            targets=(faster(2, "stock"),),
            goals=(faster(3, "stock"),),
            source="table",
            destination="file",
        ),
        Workload("mongo", 2_000_000, targets=(within(1.5, "floor"),), goals=(), destination="collection"),
        Workload(
            "dirty", 200_000, targets=(faster(8, "stock"),), goals=(faster(10, "expert"),), bad_every=1000
        ),
        Workload(
            "small",
            200_000,
            targets=(faster(2, "stock"),),
            goals=(faster(2, "expert"),),
            peer_uses_broker=True,
        ),
    )
}
