#!/bin/sh
# Joins the three nodes with two tickets. For the older Compose, set COMPOSE=docker-compose.
set -eu
cd "$(dirname "$0")"

# Runs meshpost there once its node answers, since the container may only just have started.
meshpost_on() {
    service=$1
    shift
    ${COMPOSE:-docker compose} exec -T "$service" sh -c '
        for try in $(seq 60); do meshpost status >/dev/null 2>&1 && break; sleep 0.5; done
        exec meshpost "$@"' sh "$@"
}

for node in alpha beta; do
    ticket=$(meshpost_on hub invite --accept --introduce)
    meshpost_on "$node" join "$ticket" --accept --introduced accept
done
