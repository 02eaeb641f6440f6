"""A processor: one line of JSON in for each row, and one line out."""

import json
import sys
from typing import Any

Row = dict[str, Any]


def score(row: Row) -> Row:
    if row["customer"] == "test":
        return {"_filter": True}
    if row["amount"] is None or row["amount"] < 0:
        return {"_refuse": "the amount is missing or negative"}
    risk = round(row["amount"] / (row["amount"] + 1000), 3)
    return {"risk": risk, "review": risk > row["_values"]["threshold"]}


print("ready to score", file=sys.stderr)
for line in sys.stdin:
    row = json.loads(line)
    print(json.dumps(row | score(row)))
