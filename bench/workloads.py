"""What is measured, and what it must reach. Each workload also has a job file and the peer's settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bar:
    """The speed that Batchline must reach, as a multiple of another runner's."""

    runner: str
    speed: float
    words: str


def faster(times: float, runner: str) -> Bar:
    return Bar(runner, times, f"{times:g}x {runner}")


def within(times: float, runner: str) -> Bar:
    return Bar(runner, 1 / times, f"within {times:g}x of the {runner}")


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    targets: tuple[Bar, ...]
    goals: tuple[Bar, ...]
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
            targets=(faster(4, "stock"), within(1.25, "floor")),
            goals=(faster(2, "expert"),),
            floor=(r"\copy settlements FROM pstdin (FORMAT binary)",),
        ),
        Workload(
            "dirty", 200_000, targets=(faster(8, "stock"),), goals=(faster(10, "expert"),), bad_every=1000
        ),
        Workload(
            "small",
            200_000,
            targets=(faster(2, "stock"),),
            goals=(faster(2, "expert"),),
            peer_uses_broker=True,
        ),
    )
}
