"""Drills on a large copy: the cluster's memory, and what the copy costs the server's other clients."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, quantiles

from bench import data
from bench.data import require
from bench.stage import Stage

COPY = data.HERE / "jobs/copy.yaml"
ARCHIVE = data.HERE / "jobs/archive.yaml"
LIMIT = "50000/s"
PGBENCH_SECONDS = 15
# At a fixed rate, as an application's users come, so time spent queueing counts as latency.
PGBENCH = ("--client=4", "--rate=200", f"--time={PGBENCH_SECONDS}", "--no-vacuum", "--log")
COMPLETED, STOPPED = 0, 3


def fill(stage: Stage, times: int) -> None:
    """Puts the same payments in the table this many times over, with ids that go on rising."""
    data.fill_tables(stage.postgres, data.payments_file(stage.rows, 1, 0))
    repeat = """INSERT INTO payments
        SELECT id + {}, store_id, customer, amount, currency, status, paid_at, memo
        FROM payments WHERE id <= {} ORDER BY id"""
    repeats = [repeat.format(turn * stage.rows, stage.rows) for turn in range(1, times)]
    stage.sql(*repeats, "VACUUM ANALYZE payments", "CHECKPOINT")


def copy_small_and_large(
    stage: Stage, job: Path, where: str, empty: Callable[[], object], count: Callable[[], int]
) -> None:
    for times in (1, 10):
        fill(stage, times)
        empty()
        peaks, began = stage.memory(), time.monotonic()
        [step] = stage.finish(stage.submit(job))["steps"]
        print(f"copy of {step['read']:,} rows to {where}: {time.monotonic() - began:.1f} s, {peaks()}")
        due = int(stage.sql(f"SELECT count(*) FROM ({data.RULE}) AS settled"))
        counts = (step["read"], step["written"], count())
        require(counts == (times * stage.rows, due, due), f"read, written and stored {counts}; {due} are due")


def to_postgres(stage: Stage) -> None:
    copy_small_and_large(
        stage,
        COPY,
        "Postgres",
        empty=lambda: stage.sql("TRUNCATE settlements"),
        count=lambda: int(stage.sql("SELECT count(*) FROM settlements")),
    )


def to_mongo(stage: Stage) -> None:
    collection = stage.collection
    assert collection
    copy_small_and_large(
        stage, ARCHIVE, "MongoDB", collection.empty, count=lambda: collection.documents.count_documents({})
    )


def pgbench(stage: Stage, *flags: str) -> list[str]:
    return [str(Path(stage.postgres.psql).with_name("pgbench")), *flags, stage.postgres.url]


def latency(stage: Stage, is_wanted: Callable[[], bool]) -> str:
    """Runs pgbench, and sums up the transactions that ended while `is_wanted` held."""
    prefix = stage.servers.folder / "latencies"
    client = stage.servers.start("pgbench", pgbench(stage, *PGBENCH, f"--log-prefix={prefix}"))
    while client.process.poll() is None and is_wanted():
        time.sleep(0.05)
    cutoff = time.time()
    if client.process.wait() != 0:
        raise client.failure("failed")
    log = prefix.with_suffix(f".{client.process.pid}")
    fields = (map(int, line.split()[2:6]) for line in log.read_text().splitlines())
    taken = [took / 1000 for took, _, second, micros in fields if second + micros / 1e6 <= cutoff]
    require(len(taken) >= 100, "the copy ended too soon for pgbench to tell anything")
    return (
        f"mean {mean(taken):.2f} ms, p99 {quantiles(taken, n=100)[-1]:.2f} ms, of {len(taken):,} transactions"
    )


def latency_during_copy(stage: Stage) -> str:
    stage.sql("TRUNCATE settlements", "CHECKPOINT")
    began, submitted = time.monotonic(), stage.submit(COPY)
    stage.until("EXISTS (TABLE settlements)")
    summary = latency(stage, lambda: submitted.poll() is None)
    if submitted.poll() is None:
        execution = stage.sql("SELECT max(id) FROM batchline.executions")
        # It may end by itself first, and the status of `submit` tells either way.
        subprocess.run([stage.binary, "stop", execution, *stage.reach], capture_output=True)
    ended = json.loads(submitted.communicate()[0])
    require(submitted.returncode in (COMPLETED, STOPPED), str(ended))
    return f"{summary}; the copy read {ended['steps'][0]['read'] / (time.monotonic() - began):,.0f} rows/s"


def beside_pgbench(stage: Stage) -> None:
    fill(stage, 10)
    data.call(pgbench(stage, "--initialize", "--scale=10", "--quiet"))
    stage.sql("CHECKPOINT")
    print(f"pgbench alone: {latency(stage, lambda: True)}")
    print(f"pgbench during a copy: {latency_during_copy(stage)}")
    stage.cli("limit", "db", "--rows", LIMIT)
    print(f"pgbench during a copy limited to {LIMIT}: {latency_during_copy(stage)}")
    stage.cli("limit", "db", "--reset")
