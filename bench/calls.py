"""How much of its allowance an enrichment uses, and how long each shape of the HTTP example takes."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from urllib.request import ProxyHandler, build_opener

from bench import data
from bench.data import require
from bench.limits import replace_workers
from bench.stage import Stage
from scripts.servers import ROOT

LATENCY_SECONDS = 0.02
RUN_SECONDS = 10
TARGET = 0.9
ROUNDS = 3
EXAMPLE = ROOT / "examples/transactions"
ENRICH = """steps: [{{ name: a, read: {{ range: {{ from: 1, to: {} }} }},
    process: [http: {{ path: '/{{n}}', set: {{ double: /double }}, concurrency: {} }}],
    write: {{ postgres: {{ table: doubles }} }} }}]"""
PAGES, PAGE_ROWS, STORES = 100, 50, 1000


@contextmanager
def serving(stage: Stage, *command: str) -> Iterator[str]:
    """Runs a mock API, and gives the URL that it prints."""
    mock = stage.servers.start(f"api-{len(stage.servers.services)}", command)
    mock.wait_for_log("\n")
    yield mock.log.read_text().strip()
    mock.process.terminate()


def enrich(stage: Stage) -> None:
    mock = stage.servers.built / "examples/steady_api"
    with serving(stage, str(mock), f"{LATENCY_SECONDS * 1000:.0f}") as url:
        usual = stage.config.read_text()
        resources = json.loads(usual)["resources"] | {"api": {"http": {"url": url}}}
        stage.config.write_text(json.dumps({"resources": resources}))
        replace_workers(stage, 2)
        for at_once in (10, 200):
            for _ in range(ROUNDS):
                enrich_once(stage, url, at_once)
        stage.config.write_text(usual)


def enrich_once(stage: Stage, url: str, at_once: int) -> None:
    ideal = at_once / LATENCY_SECONDS
    rows = round(ideal * RUN_SECONDS)
    job = stage.job("enrich", ENRICH.format(rows, at_once))
    stage.sql("CREATE TABLE doubles (n bigint, double bigint)")
    began = time.perf_counter()
    stage.finish(stage.submit(job))
    seconds = time.perf_counter() - began
    with build_opener(ProxyHandler({})).open(f"{url}/seen") as reply:
        seen = json.load(reply)
    right = stage.sql("SELECT count(*), count(DISTINCT n) FILTER (WHERE double = 2 * n) FROM doubles")
    require(right == f"{rows}|{rows}", "the enriched rows differ")
    require(seen["calls"] == rows and seen["most_at_once"] <= at_once, f"the API saw {seen}")
    stage.sql("DROP TABLE doubles")
    share = rows / seconds / ideal
    print(
        f"{at_once} calls at once: {rows:,} in {seconds:.2f} s, {rows / seconds:,.0f}/s, {share:.1%} of"
        f" concurrency / latency ({TARGET:.0%} {'holds' if share >= TARGET else 'MISSED'}); replies took"
        f" {seen['seconds'] / rows * 1000:.2f} ms on average, at most {seen['most_at_once']} at once"
    )


def shapes(stage: Stage) -> None:
    size = [f"--pages={PAGES}", f"--stores={STORES}"]
    with serving(stage, sys.executable, str(EXAMPLE / "mock_api.py"), "--port=0", *size) as url:
        os.environ["API_URL"] = url
        print(f"{2 * PAGES} pages of {PAGE_ROWS} transactions in {STORES:,} stores, under `run`:")
        for shape in ("staged", "pipelined"):
            times = [run_shape(stage, shape) for _ in range(ROUNDS)]
            print(f"  {shape}: {median(times):.2f} s, the median of {' '.join(f'{it:.2f}' for it in times)}")


def run_shape(stage: Stage, shape: str) -> float:
    """In a database of its own, where the cluster's coordinators do not take the work."""
    stage.sql("DROP DATABASE IF EXISTS shapes WITH (FORCE)", "CREATE DATABASE shapes")
    url = f"{stage.postgres.url.rpartition('/')[0]}/shapes"
    began = time.perf_counter()
    data.call([stage.binary, "run", str(EXAMPLE / f"{shape}.yaml"), "--database-url", url])
    seconds = time.perf_counter() - began
    right = f"amount = id % 500 + 0.25 AND store = 'Store ' || id % {STORES}"
    found = stage.sql(r"\connect shapes", f"SELECT count(*), max(id) FROM transactions WHERE {right}")
    distinct = PAGES * PAGE_ROWS * 3 // 2
    require(found == f"{distinct}|{distinct}", f"the transactions of {shape} differ")
    return seconds
