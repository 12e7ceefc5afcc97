name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    # .ci/run wants Debian, root and a Docker engine that sees the same paths. So it runs in a
    # container with an engine of its own, and may make namespaces there.
    container:
      image: debian:bookworm
      options: --privileged --init --volume /var/lib/docker
    env:
      # The runner mounts its own engine's socket at the usual path.
      DOCKER_HOST: unix:///run/own-docker.sock
    timeout-minutes: 75
    steps:
      - name: Install git, Docker and what micromamba needs
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends git docker.io iptables ca-certificates \
            bzip2 curl procps
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Some tests run the last release.
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Start Docker
        run: |
          dockerd --host "$DOCKER_HOST" >"$RUNNER_TEMP/dockerd.log" 2>&1 &
          timeout 60 sh -c 'until docker info >/dev/null 2>&1; do sleep 1; done' ||
            { cat "$RUNNER_TEMP/dockerd.log"; exit 1; }
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: brew install tmux nats-server fish
      # A test that needs Linux, or a program that is not here, skips and says why.
      - run: make test
