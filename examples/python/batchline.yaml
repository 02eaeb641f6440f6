resources:
  scorer:
    command: { run: [python3, score.py] }
  reporter:
    command: { run: [python3, report.py] }
