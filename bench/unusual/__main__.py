"""Times the work that the main benchmark leaves out, at three sizes, beside the same work by COPY alone."""

import argparse
import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from bench import data
from bench.profile import profiled
from bench.unusual.cases import CASES, Case, Setting
from bench.usage import Meter
from scripts.servers import ROOT, Postgres, Servers, free_ports, tidy_exit

RUNNERS = ("floor", "submit", "run", "library")
SIZES = ("tiny", "usual", "tenfold")
OWN_POOL = "typed_load"
ROUND_TRIP_SECONDS = 0.005


class Course:
    def __init__(self, servers: Servers) -> None:
        self.servers, self.binary = servers, servers.built / "batchline"
        self.own_binary = servers.built / "examples" / OWN_POOL
        self.near, broker = servers.postgres(data.SETTINGS), servers.broker()
        self.port, far_port = free_ports(2)
        relay = [sys.executable, "-m", "bench.unusual.relay", str(far_port), str(self.near.port)]
        servers.start("relay", [*relay, str(ROUND_TRIP_SECONDS)]).wait_for_log("listening")
        self.far = Postgres(
            self.near.url.replace(str(self.near.port), str(far_port)), far_port, self.near.psql
        )
        self.config = servers.config(self.near, servers.folder)
        resources = json.loads(self.config.read_text())["resources"] | {
            "far": {"postgres": {"url": self.far.url}}
        }
        self.config.write_text(json.dumps({"resources": resources}))
        self.cluster = servers.batchline(self.binary, self.near, broker, self.config, self.port)
        servers.workers(self.own_binary, broker, self.config, self.port, OWN_POOL)
        self.pids = {it.name: it.process.pid for it in servers.services} | {"broker": broker.pid}

    def command(self, runner: str, case: Case, setting: Setting) -> list[str]:
        steps = case.steps(setting)
        if runner == "library":
            steps = [
                step | {"pool": OWN_POOL, "process": [*step.get("process", []), {"custom": "keep"}]}
                for step in steps
            ]
        job = self.servers.folder / "job.yaml"
        job.write_text(json.dumps({"job": case.name, "steps": steps}))
        if runner == "run":
            place = ["--database-url", setting.target.url, "--config", str(self.config)]
            return [str(self.binary), "run", str(job), "--again", *place]
        return [
            str(self.binary),
            "submit",
            str(job),
            "--again",
            "--coordinator",
            f"http://127.0.0.1:{self.port}",
        ]

    def take_turn(self, runner: str, case: Case, setting: Setting, profile: bool = False) -> float:
        command = None if runner == "floor" else self.command(runner, case, setting)
        title = f"{runner} on {case.name}"
        case.reset(setting)
        with profiled(title, self.servers.folder, self.near, self.pids) if profile else nullcontext():
            began = time.perf_counter()
            if command:
                data.call(command)
            else:
                case.floor(setting)
            seconds = time.perf_counter() - began
        data.require(case.is_right(setting), title)
        return seconds

    def measure(self, case: Case, size: str, options: argparse.Namespace) -> None:
        rows = {"tiny": 10, "usual": case.rows, "tenfold": 10 * case.rows}[size]
        target = self.far if case.is_far else self.near
        setting = Setting(self.near, target, self.servers.folder / "input", rows, options.seed)
        case.prepare(setting)
        meters = [Meter(service.process.pid) for service in self.cluster]
        taken: dict[str, list[float]] = {runner: [] for runner in options.runners}
        for _ in range(options.rounds):
            for runner, times in taken.items():
                times.append(self.take_turn(runner, case, setting))
        medians = {runner: median(times) for runner, times in taken.items()}
        floor = medians.get("floor")
        shown = [
            f"{runner} {it:.3f} s" + (f" ({it / floor:.2f}x)" if floor else "")
            for runner, it in medians.items()
        ]
        coordinator, *workers = (meter.read().peak_megabytes for meter in meters)
        peaks = f"coordinator {coordinator:.0f} MiB, worker {max(workers):.0f} MiB"
        print(f"{case.name}, {rows:,} rows: {', '.join(shown)}; {peaks}", flush=True)
        for runner in options.runners if options.profile else ():
            self.take_turn(runner, case, setting, profile=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.unusual", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=RUNNERS)
    parser.add_argument("--rounds", type=data.positive, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--profile", action="store_true", help="add a turn under perf for each runner")
    parser.add_argument("--built", type=Path, default=ROOT / "target/release", help="cargo's output folder")
    options = parser.parse_args()
    with Servers(options.built) as servers:
        course = Course(servers)
        for size in options.sizes:
            for name in options.cases:
                course.measure(CASES[name], size, options)


if __name__ == "__main__":
    with tidy_exit():
        main()
