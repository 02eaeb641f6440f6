"""How nearly slots add up, on work that waits."""

import time

from bench.data import require
from bench.stage import Stage

WAIT_SECONDS = 0.25
CHUNKS_PER_SLOT = 40
CHUNK_ROWS = 10
WORKERS_MAX = 4
SLOW_TABLE = f"""CREATE TABLE slow (n bigint);
    CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep({WAIT_SECONDS}); RETURN NULL; END';
    CREATE TRIGGER dawdle AFTER INSERT ON slow EXECUTE FUNCTION dawdle()"""


def add_up(stage: Stage) -> None:
    stage.sql(SLOW_TABLE)
    alone = None
    for slots in (1, 4, 16, 64):
        count, rows = min(slots, WORKERS_MAX), slots * CHUNKS_PER_SLOT * CHUNK_ROWS
        workers = [stage.worker("--pool", f"of{slots}", "--slots", str(slots // count)) for _ in range(count)]
        stage.until(f"count(*) = {count} FROM batchline.workers WHERE pool = 'of{slots}'")
        work = f"read: {{ range: {{ from: 1, to: {rows} }} }}, write: {{ postgres: {{ table: slow }} }}"
        job = stage.job("slow", f"steps: [{{ name: a, {work}, chunk: {CHUNK_ROWS}, pool: of{slots} }}]")
        stage.sql("TRUNCATE slow")
        began = time.perf_counter()
        stage.finish(stage.submit(job))
        seconds = time.perf_counter() - began
        require(stage.sql("SELECT sum(n) FROM slow") == str(rows * (rows + 1) // 2), "the sum differs")
        alone = alone or seconds
        print(
            f"{slots} slots in {count} workers: {seconds:.2f} s, {alone / seconds:.1%} of linear", flush=True
        )
        for worker in workers:
            worker.process.terminate()
