# Cliffless on DuckDB: docker compose -f docker-compose.duckdb.yml up --build

# A data directory belongs to one engine, so each engine has its own project and volume.
name: cliffless-duckdb

services:
  cliffless:
    build: .
    environment:
      CLIFFLESS_ENGINE: duckdb
      CLIFFLESS_INGEST_TOKEN: ${CLIFFLESS_INGEST_TOKEN:?set it in .env, such as to the output of openssl rand -hex 32}
      CLIFFLESS_READ_TOKEN: ${CLIFFLESS_READ_TOKEN:?set it in .env, such as to the output of openssl rand -hex 32}
      CLIFFLESS_ADMIN_TOKEN: # For backups, if .env has it.
    # Loopback only, as tokens travel in the clear. Set up TLS before you publish them further.
    ports:
      - "127.0.0.1:4317:4317" # OTLP/gRPC
      - "127.0.0.1:4318:4318" # OTLP/HTTP and the query API
    volumes:
      - data:/data
    # The server budgets half of this by default, which leaves the rest to the page cache.
    mem_limit: 4g
    # The server drains for at most 30 s, seals its open partitions, and gives a replica 30 s.
    stop_grace_period: 120s
    restart: unless-stopped
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  data:
