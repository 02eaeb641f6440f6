"""What is measured, and what it must reach. Each workload also has a job file and the peer's settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Faster:
    """Batchline must be at least `times` as fast as the runner."""

    times: float
    runner: str

    def holds(self, ours: float, theirs: float) -> bool:
        return theirs / ours >= self.times

    def describe(self, ours: float, theirs: float) -> str:
        return f"{self.times:g}x {self.runner}: {theirs / ours:.2f}x"


@dataclass(frozen=True)
class Within:
    """Batchline may take at most `times` as long as the runner."""

    times: float
    runner: str

    def holds(self, ours: float, theirs: float) -> bool:
        return ours / theirs <= self.times

    def describe(self, ours: float, theirs: float) -> str:
        return f"within {self.times:g}x of {self.runner}: {ours / theirs:.2f}x"


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    targets: tuple[Faster | Within, ...]
    goals: tuple[Faster | Within, ...]
    # One row in this many is refused by the table.
    bad_every: int = 0
    # What each of the floor's two psql sessions runs, with its half of the result on standard input.
    floor: tuple[str, ...] = ()
    reset: tuple[str, ...] = ("TRUNCATE settlements",)
    peer_uses_broker: bool = False


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "load",
            2_000_000,
            targets=(Faster(4, "stock"), Within(1.25, "floor")),
            goals=(Faster(2, "expert"),),
            floor=(r"\copy settlements FROM pstdin (FORMAT binary)",),
        ),
        Workload(
            "dirty", 200_000, targets=(Faster(8, "stock"),), goals=(Faster(10, "expert"),), bad_every=1000
        ),
        Workload(
            "small",
            200_000,
            targets=(Faster(2, "stock"),),
            goals=(Faster(2, "expert"),),
            peer_uses_broker=True,
        ),
    )
}
