"""Shows where the CPU goes in one turn. It needs `perf`, and the right to watch every core."""

import os
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bench import data
from scripts.servers import Failure, Postgres

SAMPLES_PER_MS = 2
FUNCTIONS_SHOWN = 6
SHARE_SHOWN = 0.01
REPOSITORY = "SELECT pid FROM pg_stat_activity WHERE application_name = 'batchline repository'"


@contextmanager
def profiled(title: str, folder: Path, postgres: Postgres, pids: Mapping[str, int]) -> Iterator[None]:
    """A process that `pids` does not name goes by the name of its thread."""
    record = folder / "perf.data"
    perf = ["perf", "record", "-qa", "-e", "cpu-clock", "-F", str(1000 * SAMPLES_PER_MS), "-o", str(record)]
    # The shell says when sampling has begun, and ends it when its input is closed.
    with subprocess.Popen(
        [*perf, "--", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as sampler:
        assert sampler.stdout
        if not sampler.stdout.readline():
            raise Failure("perf could not start")
        began = time.perf_counter()
        yield
        milliseconds = 1000 * (time.perf_counter() - began)
        sampler.communicate()
    names = {pid: name.split("-")[0] for name, pid in pids.items()}
    names |= {int(pid): "repository" for pid in data.call(postgres.command(REPOSITORY)).split()}
    samples = data.call(["perf", "script", "-i", str(record), "-F", "comm,pid,ip,sym"])
    print(f"{title}, profiled:", *summary(by_process(samples, names), milliseconds), sep="\n  ", flush=True)


def by_process(samples: str, names: Mapping[int, str]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for line in samples.splitlines():
        thread, (pid, _, function) = line[:16].strip(), line[16:].split(maxsplit=2)
        if int(pid) != 0:
            found[names.get(int(pid), thread)][function] += 1
    return found


def summary(found: Mapping[str, Counter[str]], milliseconds: float) -> Iterator[str]:
    busy = sum(it.total() for it in found.values()) / SAMPLES_PER_MS
    idle = milliseconds * (os.cpu_count() or 1) - busy
    yield f"{milliseconds:.0f} ms, with {busy:.0f} ms of CPU and {idle:.0f} ms idle"
    for name, functions in sorted(found.items(), key=lambda it: -it[1].total()):
        if (spent := functions.total() / SAMPLES_PER_MS) >= SHARE_SHOWN * busy:
            top = (f"{it[-50:]} {n / SAMPLES_PER_MS:.0f}" for it, n in functions.most_common(FUNCTIONS_SHOWN))
            yield f"{name} {spent:.0f} ms: {', '.join(top)}"
