"""The least that a command can do with a row."""

import json
import sys

for line in sys.stdin:
    row = json.loads(line)
    row["large"] = row["amount"] > 1000
    print(json.dumps(row))
