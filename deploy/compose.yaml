# A gateway, and a Redis that keeps its budgets through a restart. docs/production.md says how to start it.
name: tokenweir

services:
  gateway:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: serve --config /etc/tokenweir/tokenweir.yaml --host 0.0.0.0 --port 8787 --store redis://redis
    # Providers' keys, as NAME=value lines.
    env_file: ../config/env
    # A folder, since a file that is mounted alone goes stale when an editor replaces it.
    volumes: ["../config:/etc/tokenweir:ro"]
    # It speaks plain HTTP, so other machines should come through nginx.
    ports: ["127.0.0.1:8787:8787"]
    depends_on:
      redis: { condition: service_healthy }
    # Longer than drainTimeout, so that calls finish and settle.
    stop_grace_period: 150s
    restart: unless-stopped
    init: true
    read_only: true

  redis:
    image: redis:7
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 2s }
    restart: unless-stopped

volumes:
  redis:
