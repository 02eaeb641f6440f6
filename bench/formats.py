"""The payments in other formats, each made from the CSV file and kept beside it."""

import csv
import gzip
import json
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import pyarrow  # type: ignore[import-untyped]
import pyarrow.csv  # type: ignore[import-untyped]
import pyarrow.parquet  # type: ignore[import-untyped]

# In bytes, as jobs/fixed.yaml has them. A number stands to the right of its field.
FIXED_RECORD = b"%10b%4b%-16b%10b%-3b%-4b%-20b%-30b\n"


def records(source: Path) -> Iterator[list[str]]:
    with source.open(encoding="utf-8", newline="") as lines:
        next(lines)
        yield from csv.reader(lines)


@cache
def json_text(text: str) -> str:
    return json.dumps(text or None, ensure_ascii=False)


def write_jsonl(source: Path, target: Path) -> None:
    with target.open("w", encoding="utf-8") as output:
        output.writelines(
            f'{{"id":{key},"store_id":{store},"customer":{json_text(customer)},"amount":{amount},'
            f'"currency":"{currency}","status":"{status}","paid_at":"{paid_at}","memo":{json_text(memo)}}}\n'
            for key, store, customer, amount, currency, status, paid_at, memo in records(source)
        )


def write_parquet(source: Path, target: Path) -> None:
    types = {"store_id": pyarrow.int32(), "amount": pyarrow.decimal128(12, 2)}
    options = pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(source, convert_options=options), target)


def write_gzip(source: Path, target: Path) -> None:
    """At the level that the gzip command uses."""
    with source.open("rb") as plain, gzip.open(target, "wb", compresslevel=6) as output:
        shutil.copyfileobj(plain, output)


def write_fixed(source: Path, target: Path) -> None:
    with target.open("wb") as output:
        output.writelines(FIXED_RECORD % tuple(map(str.encode, record)) for record in records(source))


WRITERS: dict[str, Callable[[Path, Path], None]] = {
    ".jsonl": write_jsonl,
    ".parquet": write_parquet,
    ".csv.gz": write_gzip,
    ".txt": write_fixed,
}


def make(payments: Path, ending: str) -> None:
    path, draft = payments.with_suffix(ending), payments.with_suffix(".draft")
    if not path.exists():
        WRITERS[ending](payments, draft)
        draft.rename(path)
