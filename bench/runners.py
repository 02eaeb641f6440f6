"""The ways to do a workload, each timed."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from bench import data, formats, peer
from bench.destinations import Collection, Destination, File, Table
from bench.profile import profiled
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
        return runner in peer.SETTINGS.get(workload.name, {})
    has_floor = bool(workload.floor) or workload.destination != "table"
    return runner != "floor" or has_floor


class Track:
    """The servers on which all runners take their turns."""

    def __init__(
        self, servers: Servers, binary: Path, runners: Sequence[str], workloads: Sequence[Workload]
    ) -> None:
        self.binary, self.examples = binary, servers.built / "examples"
        self.folder = servers.folder
        self.postgres = servers.postgres(data.SETTINGS)
        self.broker = servers.broker()
        self.destinations: dict[str, Destination] = {
            "table": Table(self.postgres, servers.folder),
            "file": File(self.postgres),
        }
        # The file that the table `payments` holds.
        self.held: Path | None = None
        mongo_url = None
        if any(workload.destination == "collection" for workload in workloads):
            self.destinations["collection"] = collection = Collection(servers, self.postgres)
            mongo_url = collection.url
        self.config = servers.config(self.postgres, data.CACHE, mongo_url)
        [self.port] = free_ports(1)
        self.pids = {"broker": self.broker.pid}
        if "submit" in runners:
            data.CACHE.mkdir(parents=True, exist_ok=True)
            for service in servers.batchline(binary, self.postgres, self.broker, self.config, self.port):
                self.pids[service.name] = service.process.pid
            for program in {workload.program for workload in workloads if workload.program}:
                servers.workers(self.examples / program, self.broker, self.config, self.port, program)

    def prepare(self, workload: Workload, payments: Path) -> None:
        formats.make(payments, workload.ending)
        if payments != self.held:
            data.fill_tables(self.postgres, payments)
            self.held = payments
        self.destinations[workload.destination].prepare(workload)

    def take_turn(self, runner: str, workload: Workload, payments: Path, profile: bool = False) -> Sample:
        destination, title = self.destinations[workload.destination], f"{runner} on {workload.name}"
        destination.reset(workload)
        with profiled(title, self.folder, self.postgres, self.pids) if profile else nullcontext():
            if runner == "floor":
                sample = Sample(destination.floor(workload))
            elif runner in PEERS:
                sample = self.spring(runner, workload, payments)
            else:
                sample = self.batchline(runner, workload, payments)
        destination.verify(title)
        return sample

    def spring(self, runner: str, workload: Workload, payments: Path) -> Sample:
        database = f"jdbc:postgresql://127.0.0.1:{self.postgres.port}/postgres?user=postgres"
        file = File.path if workload.destination == "file" else payments
        properties = {**peer.SETTINGS[workload.name][runner], "db": database, "file": file}
        if workload.peer_uses_broker:
            properties["amqp"] = self.broker.url
        return Sample(peer.run(properties))

    def batchline(self, verb: str, workload: Workload, payments: Path) -> Sample:
        job = data.HERE / f"jobs/{workload.name}.yaml"
        binary = self.examples / workload.program if workload.program else self.binary
        command = [str(binary), verb, str(job), "--again"]
        if workload.source == "file":
            command += ["-p", f"input={payments.stem}"]
        meters = {}
        if verb == "submit":
            command += ["--coordinator", f"http://127.0.0.1:{self.port}"]
            meters = {name: Meter(pid) for name, pid in self.pids.items() if not workload.program}
        else:
            command += ["--database-url", self.postgres.url, "--config", str(self.config)]
        began = time.perf_counter()
        data.call(command)
        return Sample(time.perf_counter() - began, {name: meter.read() for name, meter in meters.items()})
