name: Long checks
on:
  schedule:
    - cron: "17 2 * * 0"
  workflow_dispatch:
permissions:
  contents: read
env:
  # The seeds follow from this number, so each run has new ones and a failure can be replayed.
  RUN: ${{ github.run_number }}
jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: random runs
            run: KEEP_GOING=1 SEEDS="$((RUN * 100000))..$((RUN * 100000 + 100000))" cargo simulate seeds
          - name: scenarios, crashes and guards
            run: cargo simulate scenarios crashes guards
          - name: fuzzing
            run: FUZZ=50 FUZZ_RUN="$RUN" cargo test --profile simulation --lib -- garbage properties damaged
          - name: chaos
            run: cargo chaos "$((RUN * 2))" 30m
          - name: chaos with drains
            run: cargo chaos "$((RUN * 2 + 1))" 30m
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
      - run: ${{ matrix.run }}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs-${{ strategy.job-index }}
          path: target/tmp
