"""Passes one loopback port on to another, late. Takes the two ports, and the seconds of a round trip."""

import queue
import socket
import sys
import time
from contextlib import suppress
from threading import Thread

PIECE_BYTES = 1 << 20
PIECES_UNDER_WAY = 256
Line = queue.Queue[tuple[float, bytes]]


def take(source: socket.socket, line: Line, delay: float) -> None:
    with suppress(OSError):
        while piece := source.recv(PIECE_BYTES):
            line.put((time.monotonic() + delay, piece))
    line.put((0, b""))


def give(line: Line, sink: socket.socket) -> None:
    with suppress(OSError):
        while (item := line.get())[1]:
            time.sleep(max(item[0] - time.monotonic(), 0))
            sink.sendall(item[1])
        sink.shutdown(socket.SHUT_WR)


def main(port: int, upstream: int, round_trip: float) -> None:
    with socket.create_server(("127.0.0.1", port)) as server:
        print("listening", flush=True)
        while True:
            ends = server.accept()[0], socket.create_connection(("127.0.0.1", upstream))
            for source, sink in (ends, ends[::-1]):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line: Line = queue.Queue(PIECES_UNDER_WAY)
                Thread(target=take, args=(source, line, round_trip / 2), daemon=True).start()
                Thread(target=give, args=(line, sink), daemon=True).start()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
