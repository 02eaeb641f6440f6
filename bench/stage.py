"""A cluster for the drills: two coordinators and two workers, any of which can be replaced."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import data
from bench.destinations import Collection
from bench.usage import Meter
from scripts.servers import Failure, Servers, Service, free_ports

WAIT_SECONDS = 1800
Execution = dict[str, Any]


class Stage:
    def __init__(self, servers: Servers, binary: Path, rows: int, has_mongo: bool) -> None:
        self.servers, self.binary, self.rows = servers, str(binary), rows
        self.postgres, self.broker = servers.postgres(data.SETTINGS), servers.broker()
        data.CACHE.mkdir(parents=True, exist_ok=True)
        self.collection = Collection(servers, self.postgres) if has_mongo else None
        self.config = servers.config(
            self.postgres, data.CACHE, self.collection.url if self.collection else None
        )
        self.ports = free_ports(2)
        self.reach = ["--coordinator", ",".join(f"http://127.0.0.1:{port}" for port in self.ports)]
        self.coordinators = [self.coordinator(port) for port in self.ports]
        self.workers = [self.worker(), self.worker()]

    def start(self, verb: str, *flags: str) -> Service:
        name = f"{verb}-{len(self.servers.services)}"
        service = self.servers.start(name, [self.binary, verb, "--amqp-url", self.broker.url, *flags])
        service.wait_for_log(f"{verb}.started")
        return service

    def coordinator(self, port: int, *flags: str) -> Service:
        listen = ["--listen", f"127.0.0.1:{port}"]
        return self.start("coordinator", "--database-url", self.postgres.url, *listen, *flags)

    def worker(self, *flags: str) -> Service:
        return self.start("worker", "--config", str(self.config), *self.reach, *flags)

    def sql(self, *statements: str) -> str:
        return data.call(self.postgres.command(*statements)).strip()

    def until(self, selected: str, every: float = 0.02) -> float:
        """Waits for a SELECT to give true, and gives the seconds that took."""
        began = time.monotonic()
        while self.sql(f"SELECT {selected}") != "t":
            if time.monotonic() > began + WAIT_SECONDS:
                raise Failure(f"stuck waiting for {selected}")
            time.sleep(every)
        return time.monotonic() - began

    def job(self, name: str, text: str) -> Path:
        path = self.servers.folder / f"{name}.yaml"
        path.write_text(f"job: {name}\n{text}\n")
        return path

    def cli(self, *arguments: str) -> None:
        data.call([self.binary, *arguments, *self.reach])

    def submit(self, job: Path, *flags: str) -> subprocess.Popen[bytes]:
        command = [self.binary, "submit", str(job), "--again", "--json", *self.reach, *flags]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def finish(self, submitted: subprocess.Popen[bytes]) -> Execution:
        execution: Execution = json.loads(submitted.communicate()[0])
        if submitted.returncode != 0:
            raise Failure(f"a drill's job did not complete: {execution}")
        return execution

    def setbacks(self) -> int:
        """Attempts that were lost, retried or failed, in the logs of every coordinator so far."""
        return sum(service.log.read_text().count('event="task.') for service in self.servers.services)

    def memory(self) -> Callable[[], str]:
        """Gives a function that tells the peaks since this call."""
        groups = {"coordinator": self.coordinators, "worker": self.workers}
        meters = {name: [Meter(it.process.pid) for it in group] for name, group in groups.items()}
        return lambda: ", ".join(
            f"{name} {max(meter.read().peak_megabytes for meter in group):.0f} MiB"
            for name, group in meters.items()
        )
