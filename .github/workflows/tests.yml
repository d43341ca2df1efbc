name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # the tests install earlier releases from the history
          persist-credentials: false
      - name: Install micromamba, and let bubblewrap make namespaces
        run: |
          "$CONDA/bin/conda" create --yes --quiet --override-channels -c conda-forge \
            --prefix "$RUNNER_TEMP/mamba" micromamba
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo env "PATH=$PATH:$RUNNER_TEMP/mamba/bin" bash .ci/run
