name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Each Linux machine makes the interpreters' native code for its own processor. NumPy's wheel
  # suits every platform, and all must use the same one, since the interpreters are named after it.
  numpy:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: make numpy
      - uses: actions/upload-artifact@v4
        with:
          name: numpy
          path: dist/*.whl

  wheels:
    needs: numpy
    strategy:
      fail-fast: false
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: numpy
          path: dist
      - run: rustup toolchain install 1.95.0 && rustup default 1.95.0
      - run: make wheels CROSS= --assume-old=dist/numpy-built
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.machine }}
          path: dist/*.whl
