"""A tasklet: one line of JSON in, with the job's values, and at most one line out."""

import json
import sys

values = json.load(sys.stdin)["_values"]
summary = f"{values['score.written']} scored, {values['score.skipped']} refused"
print(summary, file=sys.stderr)
print(json.dumps({"summary": summary}))
