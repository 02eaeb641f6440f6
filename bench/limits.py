"""How closely a limit is met at the target, by 30 slots on three workers and two jobs."""

import time
from collections.abc import Iterator
from itertools import accumulate

from bench.data import require
from bench.stage import Stage

TICKS = 100
"""Rows are counted by the hundredth of a second in which the target took them."""
SETTLE_SECONDS = 2
STEADY_SECONDS = 24
DEATH_EVERY_SECONDS = 6
CONCURRENCY = 4
JOB = """steps: [{{ name: a, read: {{ range: {{ from: 1, to: 1000000000 }} }},
    process: [set: {{ job: '{}' }}], write: {{ postgres: {{ table: arrivals }} }} }}]"""


def windows(ticks: list[int], seconds: int) -> Iterator[float]:
    """The rate in every window of that length."""
    sums = [0, *accumulate(ticks)]
    return ((late - early) / seconds for early, late in zip(sums, sums[seconds * TICKS :], strict=False))


def report(stage: Stage, rate: int, set_at: str) -> None:
    since = f"'{set_at}'::timestamptz + '{SETTLE_SECONDS} s'"
    steady = f"FROM arrivals WHERE at >= {since} AND at < {since} + '{STEADY_SECONDS} s'"
    ticks = [0] * (STEADY_SECONDS * TICKS)
    tick = f"floor(extract(epoch FROM at - ({since})) * {TICKS})"
    for line in stage.sql(f"SELECT {tick}, count(*) {steady} GROUP BY 1").splitlines():
        at, count = map(int, line.split("|"))
        ticks[at] = count
    share = float(stage.sql(f"SELECT avg((job = 1)::int) {steady}"))
    lowest, highest, busiest = min(windows(ticks, 10)), max(windows(ticks, 10)), max(windows(ticks, 1))
    print(
        f"  {rate:,}/s: over any 10 s, {lowest / rate:.1%} to {highest / rate:.1%} of it; in the first second"
        f" {sum(ticks[:TICKS]) / rate:.2f}x, and in the busiest {busiest / rate:.2f}x; a job had {share:.1%}"
    )


def connections(stage: Stage) -> int:
    ours = "application_name LIKE 'batchline%' AND application_name <> 'batchline repository'"
    return int(stage.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {ours}"))


def replace_workers(stage: Stage, count: int, *flags: str) -> None:
    for worker in stage.workers:
        worker.process.terminate()
        worker.process.wait()
    stage.workers = [stage.worker(*flags) for _ in range(count)]


def hold(stage: Stage) -> None:
    replace_workers(stage, 3, "--slots", "10")
    stage.sql("CREATE TABLE arrivals (n bigint, job integer, at timestamptz DEFAULT clock_timestamp())")
    stage.cli("limit", "db", "--rows", "200000/s")
    jobs = [stage.submit(stage.job(f"limited-{number}", JOB.format(number))) for number in (1, 2)]
    stage.until("count(DISTINCT job) = 2 FROM arrivals")
    changes = []
    for rate in (20_000, 2_000, 50_000):
        stage.cli("limit", "db", "--rows", f"{rate}/s")
        changes.append((rate, stage.sql("SELECT now()")))
        time.sleep(SETTLE_SECONDS)
        for turn in range(STEADY_SECONDS // DEATH_EVERY_SECONDS):
            time.sleep(DEATH_EVERY_SECONDS / 2)
            stage.workers[turn % 3].process.kill()
            time.sleep(DEATH_EVERY_SECONDS / 2)
            stage.workers[turn % 3] = stage.worker("--slots", "10")
    stage.cli("limit", "db", "--rows", "unlimited", "--concurrency", str(CONCURRENCY))
    time.sleep(SETTLE_SECONDS)
    most = max(connections(stage) for _ in range(100))
    for execution in stage.sql("SELECT id FROM batchline.executions WHERE ended_at IS NULL").split():
        stage.cli("stop", execution)
    require([job.wait() for job in jobs] == [3, 3], "the jobs did not stop")
    require(stage.sql("SELECT count(*) = count(DISTINCT (job, n)) FROM arrivals") == "t", "a row came twice")
    print(f"from {SETTLE_SECONDS} s after each change, with a worker killed every {DEATH_EVERY_SECONDS} s:")
    for rate, set_at in changes:
        report(stage, rate, set_at)
    print(f"  with a concurrency of {CONCURRENCY} and no rate: at most {most} connections in 100 looks")
    stage.cli("limit", "db", "--reset")
    stage.sql("DROP TABLE arrivals")
    replace_workers(stage, 2)
