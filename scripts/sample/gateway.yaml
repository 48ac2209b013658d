# The gateway that `npm start` runs. Its keys are no secret: the provider behind it is the sandbox.
store: memory
drainTimeout: 0s
upstreams:
  sandbox:
    url: ${SANDBOX_URL}
    key: sandbox-key
    prices:
      claude-*: { input: 3, output: 15 }
      "*-mini": { input: 0.4, output: 1.6 }
      "*": { input: 2, output: 8 }
tenants:
  you: # whoever sends any other key, or none
    key: any-key
    priority: 1
  support:
    key: support-sample-key
    weight: 3
    limits:
      - { usd: 24, per: 1h }
  search:
    key: search-sample-key
    limits:
      - { requests: 90, per: 1m, burst: 10 }
      - { usd: 4, per: 30m }
  batch-jobs:
    key: batch-jobs-sample-key
    limits:
      - { usd: 5, per: 15m }
  research:
    key: research-sample-key
    weight: 2
    limits:
      - { usd: 3, per: 10m } # runs out near the end of each period
