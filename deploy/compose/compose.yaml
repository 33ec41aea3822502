# Two servers behind a proxy, a Runner host and Postgres. See docs/deploying.md.
name: holdover

x-server: &server
  build: ../..
  environment:
    HOLDOVER_DATABASE_URL: postgres://holdover:${POSTGRES_PASSWORD:?run ./make-env}@postgres/holdover
    HOLDOVER_KEY: ${HOLDOVER_KEY:?run ./make-env}
    HOLDOVER_TOKEN: ${HOLDOVER_TOKEN:?run ./make-env}
    HOLDOVER_HOST_TOKEN: ${HOLDOVER_HOST_TOKEN:?run ./make-env}
    HOLDOVER_PUBLIC_URL: http://proxy:7420
  networks: [default, database]
  read_only: true
  restart: unless-stopped
  # Longer than the longest tool's timeout.
  stop_grace_period: 60s
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7420/readyz"]
    interval: 2s
    start_period: 30s
  depends_on:
    postgres: { condition: service_healthy }

services:
  server-a: *server
  server-b: *server

  proxy:
    image: haproxy:3.2
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:7420:7420"]
    restart: unless-stopped

  # Agents run here. Replacing this container ends them, so a deploy leaves it alone.
  host:
    build: ../..
    command: [host]
    environment:
      PORT: "7421"
      HOLDOVER_HOST_TOKEN: ${HOLDOVER_HOST_TOKEN:?run ./make-env}
    volumes: ["runners:/var/lib/holdover-runners"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7421/healthz"]
      interval: 5s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: holdover
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-env}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, which is closed while the image sets a new database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=holdover]
      interval: 2s
      start_period: 60s

networks:
  # Agents are not on it.
  database:
    internal: true

volumes:
  postgres:
  runners:
