"""Runs Postgres, a broker, a coordinator and two workers until Ctrl-C. Takes cargo's output folder."""

import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

from scripts.servers import ROOT, Failure, Servers, listens, tidy_exit

PORT = 7700


def main(built: Path) -> None:
    if listens(PORT):
        raise Failure(f"port {PORT} is taken: is another cluster running?")
    with Servers(built) as servers:
        print("Starting Postgres, RabbitMQ, a coordinator and two workers...", flush=True)
        postgres, broker, binary = servers.postgres(), servers.broker(), built / "batchline"
        config = servers.config(postgres, ROOT / "examples/demo")
        coordinator, *_ = servers.batchline(binary, postgres, broker, config, PORT)
        submit = f"submit examples/demo/settle.yaml -p day=2026-01-01 --coordinator http://127.0.0.1:{PORT}"
        print(
            "Ready. In another terminal, try:\n\n"
            f"    {shlex.quote(str(binary))} {submit}\n"
            f"    {shlex.quote(postgres.psql)} {postgres.url} -c 'TABLE settlements'\n\n"
            f"The logs are in {servers.folder}; the coordinator's follows.\n"
            "Ctrl-C stops the cluster and erases its data.\n",
            flush=True,
        )
        with coordinator.log.open(errors="replace") as log, suppress(KeyboardInterrupt):
            while True:
                print(log.read(), end="", flush=True)
                # The workers are there to be killed by the curious; the rest must stay up.
                for service in servers.services:
                    if not service.name.startswith("worker"):
                        service.check()
                time.sleep(0.1)


if __name__ == "__main__":
    with tidy_exit():
        main(Path(sys.argv[1]))
