"""Each case: its rows, its job, and its floor. The table `due` holds the input, and `landed` the result."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench import data
from scripts.servers import Postgres

Step = dict[str, Any]
HALVES = (0, 1)
ROWS_PER_FILE = 10
STEPS = 100


@dataclass(frozen=True)
class Setting:
    near: Postgres
    # The way to the same server that runners take.
    target: Postgres
    folder: Path
    rows: int
    seed: int

    def sql(self, *statements: str) -> str:
        return data.call(self.near.command(*statements)).strip()

    def export(self, query: str, name: str) -> None:
        form = "FORMAT csv, HEADER" if name.endswith(".csv") else "FORMAT binary"
        with (self.folder / name).open("wb") as output:
            data.call(self.near.command(f"COPY ({query}) TO STDOUT ({form})"), stdout=output)

    def half(self, half: int) -> str:
        return f"id {'>' if half else '<='} {self.rows // 2}"

    def copy_in(self, table: str, name: str) -> str:
        form = "FORMAT csv, HEADER" if name.endswith(".csv") else "FORMAT binary"
        return rf"\copy {table} FROM '{self.folder / name}' ({form})"

    def at_once(self, *sessions: Sequence[str]) -> None:
        def session(number: int) -> None:
            script = self.folder / f"session-{number}.sql"
            script.write_text("\n".join(sessions[number]))
            data.call([*self.target.command(), f"--file={script}"])

        with ThreadPoolExecutor(len(sessions)) as pool:
            list(pool.map(session, range(len(sessions))))


@dataclass(frozen=True)
class Case:
    """One CSV file into a table. The floor is two binary COPYs at once."""

    name: str
    rows: int
    # Beside `id`: each column's name, type, and value as SQL over `id` and `random()`.
    columns: Sequence[tuple[str, str, str]]
    constraints: str = "PRIMARY KEY (id)"
    is_far: bool = False
    # The rows that the table takes.
    good: str = "true"

    def prepare(self, setting: Setting) -> None:
        shutil.rmtree(setting.folder, ignore_errors=True)
        setting.folder.mkdir()
        typed = "".join(f", {name} {kind}" for name, kind, _ in self.columns)
        values = "".join(f", {value}" for *_, value in self.columns)
        setting.sql(
            "DROP TABLE IF EXISTS due, landed, aside, expected",
            f"CREATE UNLOGGED TABLE due (id bigint{typed})",
            f"CREATE TABLE landed (LIKE due, {self.constraints})",
            "CREATE TABLE aside (LIKE due)",
            f"SELECT setseed(sin({setting.seed}))",
            f"INSERT INTO due SELECT id{values} FROM generate_series(1::bigint, {setting.rows}) id",
            f"CREATE TABLE expected AS {digest('due', self.good)}",
        )
        self.write_input(setting)

    def write_input(self, setting: Setting) -> None:
        setting.export("TABLE due", "in.csv")
        for half in HALVES:
            setting.export(f"SELECT * FROM due WHERE {setting.half(half)} AND {self.good}", f"{half}.bin")

    def reset(self, setting: Setting) -> None:
        setting.sql("TRUNCATE landed, aside", "CHECKPOINT")

    def load(self, path: str) -> Step:
        table = {"use": "far" if self.is_far else "db", "table": "landed"}
        return {"name": "load", "read": {"csv": {"path": f"input/{path}"}}, "write": {"postgres": table}}

    def steps(self, setting: Setting) -> list[Step]:
        return [self.load("in.csv")]

    def floor(self, setting: Setting) -> None:
        setting.at_once(*([setting.copy_in("landed", f"{half}.bin")] for half in HALVES))

    def is_right(self, setting: Setting) -> bool:
        return setting.sql(digest("landed", "true")) == setting.sql("TABLE expected")


def digest(table: str, where: str) -> str:
    return f"SELECT count(*), sum(hash_record_extended(t, 0)) FROM {table} t WHERE {where}"


def cut_up(setting: Setting, rows_per_file: int) -> int:
    """No value holds a line break."""
    setting.export("TABLE due", "all.txt.csv")
    header, *lines = (setting.folder / "all.txt.csv").read_bytes().splitlines(keepends=True)
    starts = range(0, len(lines), rows_per_file)
    for number, start in enumerate(starts):
        content = b"".join([header, *lines[start : start + rows_per_file]])
        (setting.folder / f"part-{number:06}.csv").write_bytes(content)
    return len(starts)


class TinyFiles(Case):
    """The floor is a COPY for each file, in two sessions."""

    def write_input(self, setting: Setting) -> None:
        cut_up(setting, ROWS_PER_FILE)

    def steps(self, setting: Setting) -> list[Step]:
        return [self.load("part-*.csv")]

    def floor(self, setting: Setting) -> None:
        copies = [setting.copy_in("landed", f"part-{n:06}.csv") for n in range(setting.rows // ROWS_PER_FILE)]
        setting.at_once(copies[::2], copies[1::2])


class ManySteps(Case):
    """Each step loads a file, after the one before. The floor is a COPY for each, in one session."""

    def prepare(self, setting: Setting) -> None:
        super().prepare(replace(setting, rows=setting.rows * STEPS))

    def write_input(self, setting: Setting) -> None:
        cut_up(setting, setting.rows // STEPS)

    def steps(self, setting: Setting) -> list[Step]:
        return [self.load(f"part-{n:06}.csv") | {"name": f"load_{n}"} for n in range(STEPS)]

    def floor(self, setting: Setting) -> None:
        setting.at_once([setting.copy_in("landed", f"part-{n:06}.csv") for n in range(STEPS)])


class HalfBad(Case):
    """The floor is told which rows are bad, and copies them to a second table."""

    def write_input(self, setting: Setting) -> None:
        super().write_input(setting)
        for half in HALVES:
            setting.export(
                f"SELECT * FROM due WHERE {setting.half(half)} AND NOT {self.good}", f"bad-{half}.bin"
            )

    def steps(self, setting: Setting) -> list[Step]:
        return [self.load("in.csv") | {"skip": {"limit": "unlimited"}}]

    def floor(self, setting: Setting) -> None:
        tables = (("landed", ""), ("aside", "bad-"))
        setting.at_once(
            *([setting.copy_in(table, f"{kind}{half}.bin") for table, kind in tables] for half in HALVES)
        )


class Staged(Case):
    """The floor copies into a table with no key, and inserts from that."""

    def steps(self, setting: Setting) -> list[Step]:
        load = self.load("in.csv")
        return [load | {"name": "stage", "write": {"stage": "rows"}}, load | {"read": {"stage": "rows"}}]

    def floor(self, setting: Setting) -> None:
        setting.at_once(*([setting.copy_in("aside", f"{half}.bin")] for half in HALVES))
        setting.at_once(
            *([f"INSERT INTO landed SELECT * FROM aside WHERE {setting.half(half)};"] for half in HALVES)
        )


WORD = ("memo", "text", "left(md5(random()::text), 12)")
AMOUNT = ("amount", "numeric(12,2)", "random() * 1000")
COUNT = ("count", "integer", "random() * 100000")
PLAIN = (COUNT, AMOUNT, WORD, ("at", "timestamptz", "to_timestamp(1767225600 + floor(random() * 1e7))"))
WIDE = [(f"{name}_{n}", kind, value) for n in range(67) for name, kind, value in (COUNT, AMOUNT, WORD)][:199]
# Naming `id` makes Postgres work it out anew for each row.
LARGE = (
    "(SELECT string_agg(encode(sha512(int8send(id * 1000 + n)), 'hex'), '') FROM generate_series(1, 800) n)"
)
DOCUMENT = """jsonb_build_object('id', id, 'name', md5(random()::text), 'price', round(random()::numeric, 2),
    'tags', jsonb_build_array('a', 'b "c"'), 'place', jsonb_build_object('city', 'Quito', 'floor', id % 9))"""
NESTED = (
    ("document", "jsonb", DOCUMENT),
    ("numbers", "integer[]", "ARRAY[id % 7, id % 1000, random() * 1e6, NULL, 5]"),
    ("words", "text[]", "ARRAY['plain', 'two words', md5(random()::text)]"),
)
SIGNED = (COUNT, WORD, ("amount", "numeric(12,2)", "random() * 2000 - 1000"))

CASES = {
    case.name: case
    for case in (
        Case("wide", 50_000, WIDE),
        Case("large", 1_000, [("body", "text", LARGE)]),
        TinyFiles("files", 100_000, PLAIN),
        Case("text_keys", 500_000, [("key", "text", "md5(random()::text)"), *PLAIN], "PRIMARY KEY (key)"),
        Case(
            "uuid_keys", 500_000, [("key", "uuid", "md5(random()::text)::uuid"), *PLAIN], "PRIMARY KEY (key)"
        ),
        Case("nested", 200_000, NESTED),
        HalfBad("half_bad", 200_000, SIGNED, "PRIMARY KEY (id), CHECK (amount >= 0)", good="amount >= 0"),
        ManySteps("steps", 10_000, PLAIN),
        Staged("stage", 10_000_000, [COUNT]),
        Case("distant", 1_000_000, PLAIN, is_far=True),
    )
}
