name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: target/tmp
  fluss-1-0:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      TABLEKEEPER_TEST_FLUSS: 1.0.0
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
      - run: cargo test --test e2e -- --skip doris
      - run: cargo test --test e2e -- --ignored from_1_0 lakes
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs-fluss-1-0
          path: target/tmp
