"""Where rows go: how each place is emptied and checked, and how fast its server alone fills it."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

from pymongo import MongoClient

from bench import data
from bench.workloads import Workload
from scripts.servers import MONGO_DATABASE, Failure, Postgres, Servers

BSON_TYPES = {
    "id": ["long"],
    "store_id": ["int"],
    "customer": ["string"],
    "amount": ["decimal"],
    "fee": ["decimal"],
    "currency": ["string"],
    "paid_at": ["date"],
    "memo": ["string", "null"],
}


class Destination(Protocol):
    def prepare(self, workload: Workload) -> None:
        """Runs once for a workload, when the table `payments` holds its input."""

    def reset(self, workload: Workload) -> None: ...

    def floor(self, workload: Workload) -> float:
        """Does the floor's work, and gives its seconds."""

    def verify(self, who: str) -> None: ...


class Table:
    def __init__(self, postgres: Postgres, folder: Path) -> None:
        self.postgres, self.folder = postgres, folder
        # From a condition on ids, the file that holds those rows of the result in COPY's binary format.
        self.halves: dict[str, Path] = {}

    def prepare(self, workload: Workload) -> None:
        if not workload.floor:
            return
        middle = data.call(self.postgres.command("SELECT max(id) / 2 FROM payments")).strip()
        self.halves = {
            f"id <= {middle}": self.folder / "lower.bin",
            f"id > {middle}": self.folder / "upper.bin",
        }
        for half, path in self.halves.items():
            copy = f"COPY ({data.RULE} AND {half} ORDER BY id) TO STDOUT (FORMAT binary)"
            with path.open("wb") as output:
                data.call(self.postgres.command(copy), stdout=output)

    def reset(self, workload: Workload) -> None:
        data.call(self.postgres.command("TRUNCATE settlements", *workload.preload, "CHECKPOINT"))

    def floor(self, workload: Workload) -> float:
        def session(half: str) -> None:
            statements = [statement.format(half=half) for statement in workload.floor]
            with self.halves[half].open("rb") as rows:
                data.call(self.postgres.command(*statements), stdin=rows)

        began = time.perf_counter()
        with ThreadPoolExecutor(len(self.halves)) as sessions:
            list(sessions.map(session, self.halves))
        return time.perf_counter() - began

    def verify(self, who: str) -> None:
        data.verify(self.postgres, who)


class File:
    """One CSV file with a header, in id order."""

    path = data.CACHE / "settlements.csv"

    def __init__(self, postgres: Postgres) -> None:
        self.postgres = postgres
        # The hashes of files that were found right, since a runner writes the same bytes in each round.
        self.right: set[bytes] = set()

    def prepare(self, workload: Workload) -> None:
        self.right.clear()

    def reset(self, workload: Workload) -> None:
        self.path.unlink(missing_ok=True)
        data.call(self.postgres.command("CHECKPOINT"))

    def floor(self, workload: Workload) -> float:
        query = " ".join(data.SETTLE.split())
        copy = rf"\copy ({query} ORDER BY id) TO pstdout (FORMAT csv, HEADER, ENCODING 'UTF8')"
        began = time.perf_counter()
        with self.path.open("wb") as output:
            data.call(self.postgres.command(copy), stdout=output)
        return time.perf_counter() - began

    def verify(self, who: str) -> None:
        content = self.path.read_bytes()
        digest = hashlib.sha256(content).digest()
        if digest not in self.right:
            data.verify_file(self.postgres, self.path, who, header=True)
            # No payment holds a line break.
            ids = (int(line.partition(b",")[0]) for line in content.splitlines()[1:])
            data.require(all(a < b for a, b in pairwise(ids)), f"{who} did not write in id order")
            self.right.add(digest)
        self.path.unlink()


class Collection:
    def __init__(self, servers: Servers, postgres: Postgres) -> None:
        self.postgres, self.url = postgres, servers.mongo()
        self.program, self.dump = servers.built / "examples/mongo_floor", servers.folder / "documents.csv"
        self.client: MongoClient[dict[str, Any]] = servers.enter_context(MongoClient(self.url))
        self.documents = self.client[MONGO_DATABASE]["settlements"]
        self.ready = servers.folder / "settled.csv"

    def prepare(self, workload: Workload) -> None:
        with self.ready.open("wb") as output:
            copy = f"COPY ({data.RULE} ORDER BY id) TO STDOUT (FORMAT csv, ENCODING 'UTF8')"
            data.call(self.postgres.command(copy), stdout=output)

    def empty(self) -> None:
        self.documents.drop()
        self.documents.database.create_collection(self.documents.name)
        self.client.admin.command("fsync")

    def reset(self, workload: Workload) -> None:
        self.empty()
        data.call(self.postgres.command("CHECKPOINT"))

    def floor(self, workload: Workload) -> float:
        place = [self.url, MONGO_DATABASE, self.documents.name]
        return float(data.call([str(self.program), *place, str(self.ready)]))

    def verify(self, who: str) -> None:
        """Checks the types where they are stored, and the values in Postgres, as for a table."""
        fields = {name: {"bsonType": types} for name, types in BSON_TYPES.items()}
        shape = {"properties": {"_id": {}, **fields}, "required": list(fields), "additionalProperties": False}
        if stray := self.documents.find_one({"$nor": [{"$jsonSchema": shape}]}):
            raise Failure(f"{who} stored a document with the wrong fields or types: {stray}")
        cells = [{"$toString": f"${name}"} for name in BSON_TYPES]
        with self.dump.open("w", encoding="utf-8") as dump:
            for document in self.documents.aggregate([{"$project": {"_id": 0, "cells": cells}}]):
                print(",".join(map(csv_cell, document["cells"])), file=dump)
        data.verify_file(self.postgres, self.dump, who)


def csv_cell(text: str | None) -> str:
    """Quoted unless null, which is how COPY tells null from empty."""
    return "" if text is None else '"' + text.replace('"', '""') + '"'
