"""Words one workload's results."""

from collections.abc import Iterator
from statistics import median

from bench.runners import BATCHLINE, Sample
from bench.workloads import CSV, Workload

Samples = dict[str, list[Sample]]


def medians_of(samples: Samples) -> dict[str, float]:
    return {runner: median(sample.seconds for sample in taken) for runner, taken in samples.items()}


def lines(workload: Workload, rows: int, samples: Samples, of_load: Samples) -> Iterator[str]:
    caveat = "" if rows == workload.rows else f" (its targets are set for {workload.rows:,})"
    yield f"{workload.name}: {rows:,} rows{caveat}"
    medians, csv = medians_of(samples), medians_of(of_load)
    for runner, taken in samples.items():
        rounds = " ".join(f"{sample.seconds:.2f}" for sample in taken)
        yield f"  {runner:<12}{medians[runner]:7.2f} s   median of {rounds}"
    for runner in BATCHLINE:
        if runner in medians:
            yield from verdicts(workload, runner, medians | ({CSV: csv[runner]} if runner in csv else {}))
    if "submit" in samples:
        yield from costs(samples["submit"])


def verdicts(workload: Workload, runner: str, medians: dict[str, float]) -> Iterator[str]:
    for kind, bars in (("target", workload.targets), ("goal", workload.goals)):
        for bar in bars:
            if bar.runner not in medians:
                yield f"  {runner:<7}{kind:<7}unknown {bar.runner} did not run"
                continue
            ours, theirs = medians[runner], medians[bar.runner]
            verdict = "holds" if theirs / ours >= bar.speed else "MISSED"
            ratio = f"{theirs / ours:.2f}x its speed" if bar.speed >= 1 else f"{ours / theirs:.2f}x its time"
            yield f"  {runner:<7}{kind:<7}{verdict:<8}{bar.words}: {ratio}"


def costs(samples: list[Sample]) -> Iterator[str]:
    for name in samples[0].usage:
        cpu = median(sample.usage[name].cpu_seconds for sample in samples)
        peak = max(sample.usage[name].peak_megabytes for sample in samples)
        yield f"  {name:<12}{cpu:7.2f} s of CPU per submit, {peak:.0f} MiB at its peak"
