"""Private servers on loopback, for `make cluster` and the benchmark."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
START_SECONDS = 120
STOP_SECONDS = 30
MONGO_DATABASE = "archive"


class Failure(Exception):
    """Ends the program with a message and no traceback."""


@dataclass(frozen=True)
class Service:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        if self.process.poll() is not None:
            raise self.failure(f"ended with status {self.process.returncode}")

    def failure(self, what: str) -> Failure:
        tail = self.log.read_text(errors="replace").splitlines()[-20:]
        return Failure("\n".join([f"{self.name} {what}", *tail]))

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready within {START_SECONDS} s")
            time.sleep(0.02)

    def wait_for_log(self, text: str) -> None:
        self.wait_until(lambda: text.encode() in self.log.read_bytes())


@dataclass(frozen=True)
class Postgres:
    url: str
    port: int
    psql: str

    def command(self, *statements: str) -> list[str]:
        options = ["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", self.url]
        return [self.psql, *options, *(f"--command={statement}" for statement in statements)]


@dataclass(frozen=True)
class Broker:
    url: str
    pid: int


class Servers(ExitStack):
    """Starts servers in a temporary folder, and on leaving stops them, last first, and removes the folder."""

    def __init__(self, built: Path) -> None:
        super().__init__()
        self.built = built.resolve()
        self.services: list[Service] = []
        # The system's temporary folder may be in memory, where fsync costs nothing.
        (ROOT / "target").mkdir(exist_ok=True)
        self.folder = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="servers-", dir=ROOT / "target"))
        )

    def postgres(self, settings: Sequence[str] = ()) -> Postgres:
        [port] = free_ports(1)
        command = [str(self.built / "examples/serve"), str(self.folder), str(port), *settings]
        server = self.enter_context(
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
            )
        )
        assert server.stdout
        url, psql = server.stdout.readline().strip(), server.stdout.readline().strip()
        if not psql:
            raise Failure("Postgres did not start")
        return Postgres(url, port, psql)

    def broker(self) -> Broker:
        ports, folder = free_ports(3), self.folder / "rabbitmq"
        node = self.start(
            "rabbitmq", [str(ROOT / "scripts/rabbitmq.sh"), str(folder), *map(str, ports), "start"]
        )
        node.wait_until(lambda: listens(ports[0]))
        return Broker(f"amqp://guest:guest@127.0.0.1:{ports[0]}/%2f", int((folder / "pid").read_text()))

    def mongo(self) -> str:
        """Starts a standalone MongoDB, and gives its URL."""
        [port], folder = free_ports(1), self.folder / "mongodb"
        folder.mkdir()
        place = ["--dbpath", str(folder), "--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket"]
        server = self.start("mongod", ["mongod", *place, "--wiredTigerCacheSizeGB", "2"])
        server.wait_for_log("Waiting for connections")
        return f"mongodb://127.0.0.1:{port}"

    def config(self, postgres: Postgres, files: Path, mongo_url: str | None = None) -> Path:
        """Writes a batchline.yaml that names one folder, and one database of each kind."""
        resources = {"db": {"postgres": {"url": postgres.url}}, "inbox": {"files": {"root": str(files)}}}
        if mongo_url:
            resources["archive"] = {"mongodb": {"url": mongo_url, "database": MONGO_DATABASE}}
        path = self.folder / "batchline.yaml"
        path.write_text(json.dumps({"resources": resources}, indent=2, ensure_ascii=False), encoding="utf-8")
        return path

    def batchline(
        self, binary: Path, postgres: Postgres, broker: Broker, config: Path, port: int
    ) -> list[Service]:
        """Starts a coordinator and two workers, and returns them in that order."""
        shared = ["--amqp-url", broker.url, "--config", str(config)]
        coordinator = self.start(
            "coordinator",
            [
                str(binary),
                "coordinator",
                "--database-url",
                postgres.url,
                "--listen",
                f"127.0.0.1:{port}",
                *shared,
            ],
        )
        coordinator.wait_for_log("coordinator.started")
        return [coordinator, *self.workers(binary, broker, config, port, "default")]

    def workers(self, binary: Path, broker: Broker, config: Path, port: int, pool: str) -> list[Service]:
        command = [str(binary), "worker", "--coordinator", f"http://127.0.0.1:{port}", "--pool", pool]
        command += ["--amqp-url", broker.url, "--config", str(config)]
        suffix = "" if pool == "default" else f"-{pool}"
        workers = [self.start(f"worker-{number}{suffix}", command) for number in (1, 2)]
        for worker in workers:
            worker.wait_for_log("worker.started")
        return workers

    def start(self, name: str, command: Sequence[str]) -> Service:
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self.callback(stop_group, process)
        self.services.append(Service(name, process, log))
        return self.services[-1]


def stop_group(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def tidy_exit() -> Iterator[None]:
    """Makes every way of being told to stop unwind the stack, so that no server is left behind."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except (Failure, OSError) as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
