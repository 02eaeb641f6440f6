"""What a running process costs, read from /proc."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    peak_megabytes: float


def stat_fields(pid: int) -> list[str]:
    """Those after the name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


class Meter:
    """Measures one process from the moment it is made."""

    def __init__(self, pid: int) -> None:
        self.pid, self.proc = pid, Path(f"/proc/{pid}")
        # Starts VmHWM afresh, so that one workload's peak is not charged to the next.
        (self.proc / "clear_refs").write_text("5")
        self.cpu_before = self.cpu_seconds()

    def cpu_seconds(self) -> float:
        user, system = stat_fields(self.pid)[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def read(self) -> Usage:
        kilobytes = (self.proc / "status").read_text().partition("VmHWM:")[2].split()[0]
        return Usage(self.cpu_seconds() - self.cpu_before, int(kilobytes) / 1024)
