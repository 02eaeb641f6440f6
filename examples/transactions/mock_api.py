"""Two servers of transactions and a store service, on one loopback port.

GET /a/transactions?page=1, /b/transactions?page=1, /stores/7
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE_ROWS = 50
CITIES = ("Accra", "Lisbon", "Osaka", "Quito")
Reply = tuple[HTTPStatus, object]


@dataclass
class Api:
    pages: int
    stores: int
    latency: float
    errors: float
    throttles: float
    seed: int
    down: list[str]
    asked: Counter[str] = field(default_factory=Counter)

    def answer(self, target: str) -> Reply:
        time.sleep(self.latency / 1000)
        self.asked[target] += 1
        # The same seed fails the same calls, in whatever order they come.
        luck = random.Random(f"{self.seed} {target} {self.asked[target]}").random()
        if luck < self.errors:
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": "bad luck"}
        if luck < self.errors + self.throttles:
            return HTTPStatus.TOO_MANY_REQUESTS, {"error": "slow down"}
        if found := re.fullmatch(r"/([ab])/transactions\?page=(\d{1,9})", target):
            return self.page(found[1], int(found[2]))
        if found := re.fullmatch(r"/stores/(\d{1,9})", target):
            return self.store(int(found[1]))
        return HTTPStatus.NOT_FOUND, {"error": "no such path"}

    def page(self, server: str, page: int) -> Reply:
        """The first half of b's transactions are the second half of a's."""
        if f"{server}:{page}" in self.down:
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": "this page is down"}
        first = 1 + (page - 1) * PAGE_ROWS + (self.pages * PAGE_ROWS // 2 if server == "b" else 0)
        ids = range(first, first + PAGE_ROWS) if 1 <= page <= self.pages else range(0)
        items = [{"id": it, "amount": it % 500 + 0.25, "store": {"id": it % self.stores}} for it in ids]
        return HTTPStatus.OK, {"pages": self.pages, "items": items}

    def store(self, number: int) -> Reply:
        if number >= self.stores:
            return HTTPStatus.NOT_FOUND, {"error": "no such store"}
        return HTTPStatus.OK, {"name": f"Store {number}", "address": {"city": CITIES[number % len(CITIES)]}}


def serve(api: Api, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            status, document = api.answer(self.path)
            body = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            if status == HTTPStatus.TOO_MANY_REQUESTS:
                self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", port), Handler) as server, suppress(KeyboardInterrupt):
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8750, help="0 picks a free one")
    parser.add_argument("--pages", type=int, default=10, help=f"on each server, of {PAGE_ROWS} transactions")
    parser.add_argument("--stores", type=int, default=200)
    parser.add_argument("--latency", type=float, default=20, help="of each reply, in milliseconds")
    parser.add_argument("--errors", type=float, default=0, help="the share of calls that get a 500")
    parser.add_argument("--throttles", type=float, default=0, help="the share of calls that get a 429")
    parser.add_argument("--seed", type=int, default=1, help="picks those calls")
    parser.add_argument("--down", nargs="+", default=[], metavar="SERVER:PAGE", help="pages that always fail")
    options = vars(parser.parse_args())
    if options["stores"] < 1 or options["latency"] < 0:
        parser.error("--stores must be at least 1, and --latency at least 0")
    port = options.pop("port")
    serve(Api(**options), port)


if __name__ == "__main__":
    main()
