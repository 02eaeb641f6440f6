"""The ways to do a workload, each timed."""

import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from bench import data, peer
from bench.usage import Meter, Usage
from bench.workloads import Workload
from scripts.servers import Servers, free_ports

PEERS = ("stock", "expert")
BATCHLINE = ("submit", "run")
RUNNERS = ("floor", *PEERS, *BATCHLINE)


@dataclass(frozen=True)
class Sample:
    seconds: float
    usage: dict[str, Usage] = field(default_factory=dict)


def can_do(runner: str, workload: Workload) -> bool:
    if runner in PEERS:
        return runner in peer.SETTINGS[workload.name]
    return runner != "floor" or bool(workload.floor)


class Track:
    """The servers on which all runners take their turns."""

    def __init__(self, servers: Servers, binary: Path, runners: Collection[str]) -> None:
        self.binary = binary
        self.postgres = servers.postgres(data.SETTINGS)
        self.broker = servers.broker()
        self.config = servers.config(self.postgres, data.CACHE)
        self.halves = [servers.folder / "lower.bin", servers.folder / "upper.bin"]
        [self.port] = free_ports(1)
        self.pids = {"broker": self.broker.pid}
        if "submit" in runners:
            data.CACHE.mkdir(parents=True, exist_ok=True)
            for service in servers.batchline(binary, self.postgres, self.broker, self.config, self.port):
                self.pids[service.name] = service.process.pid

    def prepare(self, workload: Workload, payments: Path) -> None:
        data.fill_tables(self.postgres, payments)
        if workload.floor:
            data.write_halves(self.postgres, self.halves)

    def take_turn(self, runner: str, workload: Workload, payments: Path) -> Sample:
        data.reset(self.postgres, workload)
        if runner == "floor":
            sample = self.floor(workload)
        elif runner in PEERS:
            sample = self.spring(runner, workload, payments)
        else:
            sample = self.batchline(runner, workload, payments)
        data.verify(self.postgres, f"{runner} on {workload.name}")
        return sample

    def floor(self, workload: Workload) -> Sample:
        def session(half: Path) -> None:
            with half.open("rb") as rows:
                data.call(self.postgres.command(*workload.floor), stdin=rows)

        began = time.perf_counter()
        with ThreadPoolExecutor(len(self.halves)) as sessions:
            list(sessions.map(session, self.halves))
        return Sample(time.perf_counter() - began)

    def spring(self, runner: str, workload: Workload, payments: Path) -> Sample:
        database = f"jdbc:postgresql://127.0.0.1:{self.postgres.port}/postgres?user=postgres"
        properties = {**peer.SETTINGS[workload.name][runner], "db": database, "file": payments}
        if workload.peer_uses_broker:
            properties["amqp"] = self.broker.url
        return Sample(peer.run(properties))

    def batchline(self, verb: str, workload: Workload, payments: Path) -> Sample:
        job = data.HERE / f"jobs/{workload.name}.yaml"
        command = [str(self.binary), verb, str(job), "-p", f"input={payments.stem}", "--again"]
        meters = {}
        if verb == "submit":
            command += ["--coordinator", f"http://127.0.0.1:{self.port}"]
            meters = {name: Meter(pid) for name, pid in self.pids.items()}
        else:
            command += ["--database-url", self.postgres.url, "--config", str(self.config)]
        began = time.perf_counter()
        data.call(command)
        return Sample(time.perf_counter() - began, {name: meter.read() for name, meter in meters.items()})
