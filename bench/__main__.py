"""Races Batchline against Spring Batch and the database alone, on the same rows, checking every result."""

import argparse
import os
import sys
from pathlib import Path

from bench import data, peer, report
from bench.runners import PEERS, RUNNERS, Track, can_do
from bench.workloads import WORKLOADS, Workload
from scripts.servers import ROOT, Servers, tidy_exit


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=RUNNERS)
    parser.add_argument("--rows", type=data.positive, help="rows of input (default: each workload's own)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=data.positive, default=3)
    parser.add_argument("--profile", action="store_true", help="add a turn under perf for each runner")
    parser.add_argument("--built", type=Path, default=ROOT / "target/release", help="cargo's output folder")
    parser.add_argument("--binary", type=Path, help="the batchline to time (default: the one in --built)")
    return parser.parse_args()


def measure(
    track: Track, workload: Workload, options: argparse.Namespace, results: dict[str, report.Samples]
) -> None:
    rows = options.rows or workload.rows
    payments = data.payments_file(rows, options.seed, workload.bad_every)
    track.prepare(workload, payments)
    samples: report.Samples = {runner: [] for runner in options.runners if can_do(runner, workload)}
    for number in range(1, options.rounds + 1):
        for runner, taken in samples.items():
            taken.append(track.take_turn(runner, workload, payments))
            print(f"{workload.name}, round {number}, {runner}: {taken[-1].seconds:.2f} s", file=sys.stderr)
    results[workload.name] = samples
    print("", *report.lines(workload, rows, samples, results.get("load", {})), "", sep="\n", flush=True)
    for runner in samples if options.profile else ():
        track.take_turn(runner, workload, payments, profile=True)


def main() -> None:
    options = parse_options()
    workloads = [workload for name, workload in WORKLOADS.items() if name in options.workloads]
    if any(can_do(runner, it) for it in workloads for runner in options.runners if runner in PEERS):
        print(f"Spring Batch runs on {peer.jdk()}", flush=True)
        peer.class_path()
    with Servers(options.built) as servers:
        binary = (options.binary or options.built / "batchline").resolve()
        track = Track(servers, binary, options.runners, workloads)
        version = data.call(track.postgres.command("SHOW server_version")).strip()
        print(f"{os.cpu_count()} cores, Postgres {version}, seed {options.seed}", flush=True)
        results: dict[str, report.Samples] = {}
        for workload in workloads:
            measure(track, workload, options, results)


if __name__ == "__main__":
    with tidy_exit():
        main()
