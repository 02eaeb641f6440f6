# Each limit holds for every worker and every job together, and counts retries.
resources:
  a:
    http:
      url: "${API_URL}/a"
      retry: { attempts: 5, backoff: 50ms }
    limit: { requests: 50/s, concurrency: 2 }
  b:
    http:
      url: "${API_URL}/b"
      retry: { attempts: 5, backoff: 50ms }
    limit: { requests: 50/s, concurrency: 2 }
  stores:
    http:
      url: "${API_URL}"
      timeout: 5s
      retry: { attempts: 5, backoff: 50ms }
    limit: { concurrency: 10 }
