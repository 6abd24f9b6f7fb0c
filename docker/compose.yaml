# docker compose -f docker/compose.yaml up --build
#
# The status page is then at http://localhost:8816, Prometheus at http://localhost:9090 and traces at
# http://localhost:16686. Only this machine can reach them, so there is no token.
name: slicewire

services:
  slicewire:
    build: &build
      context: ..
      dockerfile: docker/Dockerfile
    command: [serve, --demo, --anonymous, write, --data-dir, /var/lib/slicewire]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
      # A Python trainer that mounts the volume `socket` at the same place reads from shared memory.
      SLICEWIRE_LOCAL_SOCKET: /run/slicewire/socket
    ports: ["127.0.0.1:8815:8815", "127.0.0.1:8816:8816"]
    volumes: ["data:/var/lib/slicewire", "socket:/run/slicewire"]
    read_only: true
    cap_drop: [ALL]
    mem_limit: 2g

  # Makes a burst of reads, so that there is something to look at.
  client:
    build: *build
    command: [bench, digits, --seconds, "2", --server, "grpc://slicewire:8815"]
    healthcheck:
      disable: true
    depends_on:
      slicewire:
        condition: service_healthy

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro", "./alerts.yaml:/etc/prometheus/alerts.yaml:ro"]

  jaeger:
    image: jaegertracing/all-in-one:1.71.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  data:
  socket:
