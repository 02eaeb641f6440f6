"""Times commands and pages over a long history, and then its removal."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from urllib.request import ProxyHandler, build_opener

from bench import data
from bench.data import require
from bench.stage import Stage
from scripts.servers import free_ports

ROUNDS = 7
LOAD = """params: { day: { type: integer } }
steps:
  - name: load
    read: { range: { from: 1, to: 100 } }
    write: { postgres: { table: checked } }
    chunk: 10
    skip: { limit: LIMIT }
  - { name: count, sql: { run: SELECT count(*) AS loaded FROM checked } }"""
TICK = "steps: [{ name: a, read: { range: { from: 1, to: 10 } }, write: { postgres: { table: numbers } } }]"
TICKING_JOBS = 200
NUMBERED = ("instances", "executions", "step_executions", "partitions", "chunks", "rejects")


def clone(stage: Stage, count: int, failed: int, loaded: int, ticked: int) -> int:
    """Spreads copies over a year: 1% failed, half loads, and ticks. Gives the number before theirs."""
    stride = 1 + max(int(stage.sql(f"SELECT coalesce(max(id), 0) FROM batchline.{it}")) for it in NUMBERED)
    own, run = f"{stride} + n", "md5(n || ' ' || t.{})::uuid"

    def copy(table: str, owned: str, **changes: str) -> str:
        changed = ", ".join(f"'{column}', {value}" for column, value in changes.items())
        return f"""INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT new.* FROM copies c
            JOIN {table} t ON {owned}, jsonb_populate_record(t, jsonb_build_object({changed})) new"""

    def moved(*columns: str) -> dict[str, str]:
        return {column: f"t.{column} + n * {stride}" for column in columns}

    def earlier(*columns: str) -> dict[str, str]:
        return {column: f"t.{column} - ago" for column in columns}

    planned, step_run = "t.step_run = ANY(c.runs)", run.format("step_run")
    job = f"t.job || CASE t.job WHEN 'tick' THEN (n / 2 % {TICKING_JOBS})::text ELSE '' END"
    times = earlier("started_at", "ended_at")
    stage.sql(
        "SET search_path = batchline",
        f"""CREATE TEMP TABLE copies AS SELECT n, e.id AS execution, instance,
                ARRAY(SELECT id FROM step_runs WHERE instance = e.instance) AS runs,
                interval '2 days' + interval '1 year' * (1 - n::float8 / {count}) AS ago
            FROM generate_series(1::bigint, {count}) n JOIN executions e
                ON e.id = CASE WHEN n % 100 = 0 THEN {failed} WHEN n % 2 = 0 THEN {loaded} ELSE {ticked} END
            ORDER BY n""",
        copy(
            "instances",
            "t.id = c.instance",
            id=own,
            job=job,
            identity="sha256(int8send(n))",
            **earlier("completed_at"),
        ),
        copy(
            "executions",
            "t.id = c.execution",
            id=own,
            instance=own,
            job=job,
            request="gen_random_uuid()",
            **times | earlier("created_at"),
        ),
        copy("step_runs", "t.instance = c.instance", id=run.format("id"), instance=own),
        copy(
            "step_executions",
            "t.execution = c.execution",
            execution=own,
            step_run=step_run,
            **times | moved("id"),
        ),
        copy("partitions", planned, step_run=step_run, **moved("id")),
        copy("chunks", planned, step_run=step_run, **moved("id", "partition")),
        copy("rejects", planned, step_run=step_run, **moved("id", "chunk")),
        # Executions are numbered in the order of their age.
        f"UPDATE executions SET created_at = created_at - interval '2 years' WHERE id < {stride}",
        *(f"SELECT setval(pg_get_serial_sequence('{it}', 'id'), max(id)) FROM {it}" for it in NUMBERED),
        "ANALYZE",
    )
    return stride


def fetch(url: str) -> None:
    with build_opener(ProxyHandler({})).open(url) as page:
        page.read()


def report(name: str, ask: Callable[[], object]) -> None:
    taken = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        ask()
        taken.append(1000 * (time.perf_counter() - began))
    print(f"  {name}: median {statistics.median(taken):.0f} ms, slowest {max(taken):.0f} ms", flush=True)


def time_answers(stage: Stage, execution: int) -> None:
    filters = [
        "",
        "--job nightly",
        "--job broken",
        "--job absent",
        "--status completed",
        "--status failed",
        "--status stopped",
        "--job nightly --status completed",
        "--job nightly --status failed",
        f"--status completed --before {execution}",
        "--limit 100",
    ]
    for command in (*(f"list {it}".strip() for it in filters), f"status {execution}", f"rejects {execution}"):
        report(command, partial(stage.cli, *command.split()))
    port, http = free_ports(2)
    server = stage.coordinator(port, "--http", f"127.0.0.1:{http}")
    run = f"/runs/{execution}"
    for path in ("/", "/?status=stopped", run, f"{run}/rejects", "/workers", "/limits", "/metrics"):
        report(path, partial(fetch, f"http://127.0.0.1:{http}{path}"))
    server.process.terminate()


def time_removal(stage: Stage, first: int, last: int, small_job: Callable[[], float]) -> None:
    alone = [small_job() for _ in range(ROUNDS)]
    due = f"SELECT FROM batchline.executions WHERE id BETWEEN {first} AND {last} AND status = 'completed'"
    left = f"SELECT EXISTS ({due}) OR EXISTS (SELECT FROM batchline.step_runs WHERE removed)"
    beside: list[float] = []
    began = time.monotonic()
    server = stage.coordinator(free_ports(1)[0], "--retain", "1d")
    while not beside or stage.sql(left) == "t":
        require("retention.failed" not in server.log.read_text(), "retention met an error")
        beside.append(small_job())
        time.sleep(1)
    removed = int(stage.sql(f"SELECT count(*) FROM batchline.removed_executions WHERE id >= {first}"))
    print(f"retention removed {removed:,} executions in {time.monotonic() - began:.0f} s")
    for name, taken in (("before", alone), ("meanwhile", beside)):
        print(f"  a small job {name}: median {statistics.median(taken):.2f} s, slowest {max(taken):.2f} s")
    server.process.terminate()


def search_and_remove(stage: Stage) -> None:
    count, tick = max(stage.rows // 20, 100), stage.job("tick", TICK)
    stage.sql("CREATE TABLE checked (n bigint CHECK (n % 40 > 0))")
    broken = stage.submit(stage.job("broken", LOAD.replace("LIMIT", "1")), "-p", "day=1")
    broken.communicate()
    require(broken.returncode == 1, "a job that was to fail did not")
    failed = int(stage.sql("SELECT max(id) FROM batchline.executions"))
    nightly = stage.job("nightly", LOAD.replace("LIMIT", "9"))
    loaded = stage.finish(stage.submit(nightly, "-p", "day=1"))["execution"]
    before = clone(stage, count, failed, loaded, stage.finish(stage.submit(tick))["execution"])
    size = stage.sql(
        """SELECT pg_size_pretty(sum(pg_total_relation_size(relid)))
        FROM pg_stat_user_tables WHERE schemaname = 'batchline'"""
    )
    print(f"with {count:,} executions, in a repository of {size}:")
    time_answers(stage, before + 2)

    def small_job() -> float:
        began = time.perf_counter()
        data.call([stage.binary, "submit", str(tick), "--again", *stage.reach])
        return time.perf_counter() - began

    time_removal(stage, before + 1, before + count, small_job)
