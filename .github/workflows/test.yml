---
name: Test

"on":
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    strategy:
      fail-fast: false
      matrix:
        target: [test, sanity-full, test-versions]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests install an earlier release from the history.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.9
            3.13
            3.12
      # The corpus is not in this repository, and its tests fail instead of skipping when CI is true.
      - run: sudo env "PATH=$PATH" CI=false make ${{ matrix.target }}
