"""What one chunk costs the repository, the coordinators and the broker, when each is a message of its own."""

import os
import time
from contextlib import suppress
from pathlib import Path

from bench.data import require
from bench.stage import Stage
from bench.usage import stat_fields

# Just too large for neighbours to share a task.
ROWS_PER_CHUNK = 5_001
IDLE_SECONDS = 5
COUNTERS = """SELECT xact_commit + xact_rollback, pg_current_wal_insert_lsn() - '0/0',
    pg_snapshot_xmax(pg_current_snapshot()), pg_total_relation_size('batchline.chunks')
    FROM pg_stat_database WHERE datname = current_database()"""
COUNTED = ("transactions", "bytes of WAL", "transactions that write", "bytes kept")
# Postgres may hold back an idle connection's statistics for this long.
STATISTICS_SECONDS = 11


def cpu_milliseconds(pid: int) -> float:
    """Of a process and its children, living or not."""
    ticks = 0
    for child in ("", *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, stat_fields(int(child or pid))[11:15]))
    return 1000 * ticks / os.sysconf("SC_CLK_TCK")


def meters(stage: Stage) -> dict[str, float]:
    postmaster = int(stage.sql("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)"))
    return {
        **dict(zip(COUNTED, map(float, stage.sql(COUNTERS).split("|")), strict=True)),
        "ms of coordinator CPU": sum(cpu_milliseconds(it.process.pid) for it in stage.coordinators),
        "ms of Postgres CPU": cpu_milliseconds(postmaster),
        "ms of broker CPU": cpu_milliseconds(stage.broker.pid),
    }


def per_chunk(stage: Stage) -> None:
    """Nothing is written, so all that Postgres does is the repository's work."""
    chunks = max(stage.rows // 100, 1)
    read = f"read: {{ range: {{ from: 1, to: {chunks * ROWS_PER_CHUNK} }} }}"
    step = f"name: a, {read}, write: {{ discard: {{}} }}, chunk: {ROWS_PER_CHUNK}"
    job = stage.job("cost", f"steps: [{{ {step} }}]")
    time.sleep(STATISTICS_SECONDS)
    at_rest = meters(stage)
    time.sleep(IDLE_SECONDS)
    before, began = meters(stage), time.monotonic()
    [done] = stage.finish(stage.submit(job))["steps"]
    seconds = time.monotonic() - began
    require(done["chunks"] == chunks, str(done))
    time.sleep(STATISTICS_SECONDS)
    after = meters(stage)
    print(f"{chunks:,} chunks, one message each, at {chunks / seconds:,.0f} a second; each cost:")
    for name, start in before.items():
        idle = (start - at_rest[name]) / IDLE_SECONDS
        spent = after[name] - start - idle * STATISTICS_SECONDS
        print(f"  {spent / chunks:,.2f} {name} (an idle cluster: {idle:,.1f} a second)")
