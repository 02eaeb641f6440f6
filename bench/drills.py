"""Measures a cluster's memory, its recovery times, what it costs a database, and how it bears many jobs."""

import argparse
import signal
import time
from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from bench import calls, command, copies, cost, data, history, limits, scaling
from bench.data import require
from bench.stage import Stage
from scripts.servers import ROOT, Servers, tidy_exit

LOAD = data.HERE / "jobs/load.yaml"
SMALL = """params: { n: { type: integer } }
max_running: 500
steps: [{ name: a, read: { range: { from: 1, to: 10 } }, write: { postgres: { table: numbers } } }]"""


def counting(stage: Stage, last: int, keys: str) -> Path:
    step = f"name: a, read: {{ range: {{ from: 1, to: {last} }} }}, totals: {{ sum: sum(n) }}, {keys}"
    return stage.job("count", f"steps: [{{ {step} }}]")


def tenfold(once: Path) -> Path:
    """The same payments ten times over, with ids that go on rising."""
    path, draft = once.with_stem(f"{once.stem}-tenfold"), once.with_suffix(".draft")
    if not path.exists():
        header, *lines = once.read_bytes().splitlines(keepends=True)
        rests = [line.partition(b",")[2] for line in lines]
        with draft.open("wb") as output:
            output.write(header)
            output.writelines(b"%d,%b" % row for row in enumerate(rests * 10, start=1))
        draft.rename(path)
    return path


def memory(stage: Stage) -> None:
    once = data.payments_file(stage.rows, 1, 0)
    for payments in (once, tenfold(once)):
        stage.sql((data.HERE / "schema.sql").read_text())
        peaks = stage.memory()
        read = stage.finish(stage.submit(LOAD, "-p", f"input={payments.stem}"))["steps"][0]["read"]
        print(f"load of {read:,} rows: {peaks()}")


def rolling(stage: Stage) -> None:
    payments = tenfold(data.payments_file(stage.rows, 1, 0))
    # A sequence is not rolled back, so it counts the chunks that any attempt began to write.
    stage.sql(
        (data.HERE / "schema.sql").read_text(),
        """CREATE SEQUENCE tries; CREATE FUNCTION try() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM nextval(''tries''); RETURN NULL; END';
        CREATE TRIGGER try BEFORE INSERT ON settlements EXECUTE FUNCTION try()""",
    )
    before, submitted = stage.setbacks(), stage.submit(LOAD, "-p", f"input={payments.stem}")
    for group in (stage.workers, stage.coordinators):
        for index, old in enumerate(group):
            time.sleep(1)
            old.process.terminate()
            require(old.process.wait() == 0, f"{old.name} did not exit 0")
            group[index] = stage.worker() if group is stage.workers else stage.coordinator(stage.ports[index])
    require(submitted.poll() is None, "the load ended before the restarts did")
    [step] = stage.finish(submitted)["steps"]
    require(stage.sql("SELECT count(*) FROM settlements") == str(step["written"]), "the counts differ")
    redone = int(stage.sql("SELECT last_value FROM tries")) - step["chunks"]
    print(f"rolling restart during load: {stage.setbacks() - before} setbacks, {redone} chunks redone")


def recovery(stage: Stage) -> None:
    last = 20_000_000
    job = counting(stage, last, "write: { postgres: { table: numbers } }")
    for how in (signal.SIGKILL, signal.SIGSTOP):
        stage.sql("TRUNCATE numbers")
        victim, submitted = stage.workers[0].process, stage.submit(job)
        held = f"SELECT FROM batchline.tasks WHERE state = 'running' AND worker_name LIKE '%/{victim.pid}'"
        held += " AND kind = 'chunk'"
        stage.until(f"EXISTS ({held})")
        victim.send_signal(how)
        seconds = stage.until(f"NOT EXISTS ({held})")
        stage.finish(submitted)
        victim.kill()
        stage.workers[0] = stage.worker()
        require(stage.sql("SELECT sum(n) FROM numbers") == str(last * (last + 1) // 2), "the sum differs")
        print(f"after {how.name}, the worker's chunks were given out again in {seconds:.2f} s")


def jobs(stage: Stage) -> None:
    job = stage.job("small", SMALL)
    for _ in range(3):
        stage.sql("TRUNCATE numbers")
        peaks, began = stage.memory(), time.monotonic()
        for submitted in [stage.submit(job, "-p", f"n={number}") for number in range(500)]:
            stage.finish(submitted)
        require(stage.sql("SELECT count(*) FROM numbers") == "5000", "the count differs")
        print(f"500 jobs at once: {time.monotonic() - began:.1f} s, {peaks()}")


def count_up(stage: Stage, chunks: int, rows: int) -> None:
    last, quarters, marks = chunks * rows, 4, [time.monotonic()]
    submitted = stage.submit(counting(stage, last, f"write: {{ discard: {{}} }}, chunk: {rows}"))
    stage.until("count(*) > 0 FROM batchline.step_executions WHERE ended_at IS NULL AND step = 'a'")
    commits = "(ledger::json->>'commits')::int"
    peaks = []
    for quarter in range(1, quarters + 1):
        peak = stage.memory()
        behind = f"ended_at IS NULL AND {commits} < {chunks * quarter // quarters}"
        stage.until(f"count(*) = 0 FROM batchline.step_executions WHERE {behind}", every=0.2)
        marks.append(time.monotonic())
        peaks.append(peak())
    [step] = stage.finish(submitted)["steps"]
    require((step["chunks"], step["totals"]["sum"]) == (chunks, str(last * (last + 1) // 2)), str(step))
    print(f"{chunks:,} chunks of {rows:,} rows in {marks[-1] - marks[0]:.1f} s; by quarter:")
    for (began, ended), memory_used in zip(pairwise(marks), peaks, strict=True):
        print(f"  {ended - began:.1f} s, {memory_used}")


def overtake(stage: Stage) -> None:
    huge = stage.submit(counting(stage, 30_000_000, "write: { postgres: { table: numbers } }"))
    stage.until("count(*) > 50 FROM batchline.tasks")
    small = stage.finish(stage.submit(stage.job("small", SMALL), "-p", "n=0"))
    require(huge.poll() is None, "the huge job ended first")
    stage.finish(huge)
    created, ended = (
        datetime.strptime(small[key], "%Y-%m-%dT%H:%M:%S.%fZ") for key in ("created_at", "ended_at")
    )
    print(f"a small job behind a huge one completed in {(ended - created).total_seconds():.2f} s")


DRILLS: dict[str, Callable[[Stage], None]] = {
    "memory": memory,
    "copy": copies.to_postgres,
    "archive": copies.to_mongo,
    "pgbench": copies.beside_pgbench,
    "limits": limits.hold,
    "enrich": calls.enrich,
    "shapes": calls.shapes,
    "command": command.against_script,
    "scaling": scaling.add_up,
    "rolling": rolling,
    "recovery": recovery,
    "overtake": overtake,
    "jobs": jobs,
    "sum": lambda stage: count_up(stage, 2_000, 500_000),
    # Just too large for neighbours to share a task, so each is a message, a claim and a report.
    "chunks": lambda stage: count_up(stage, 200_000, 5_001),
    "cost": cost.per_chunk,
    "history": history.search_and_remove,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.drills", description=__doc__)
    parser.add_argument("--drills", nargs="+", choices=list(DRILLS), default=list(DRILLS))
    parser.add_argument("--rows", type=data.positive, default=2_000_000, help="of the smaller load or copy")
    parser.add_argument("--built", type=Path, default=ROOT / "target/release", help="cargo's output folder")
    options = parser.parse_args()
    with Servers(options.built) as servers:
        stage = Stage(
            servers, options.built.resolve() / "batchline", options.rows, "archive" in options.drills
        )
        stage.sql("CREATE TABLE numbers (n bigint)")
        for name in options.drills:
            DRILLS[name](stage)


if __name__ == "__main__":
    with tidy_exit():
        main()
