name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95.0 && rustup component add clippy rustfmt
      - run: sudo apt-get update -qq
      - run: bash .ci/run
