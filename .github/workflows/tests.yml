name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # PyTorch without its GPU libraries
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the CUDA compiler
        run: |
          bash .ci/install-nvcc "$RUNNER_TEMP/cuda"
          echo "$RUNNER_TEMP/cuda/bin" >> "$GITHUB_PATH"
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install -y g++-mingw-w64-x86-64-posix
      - run: bash .ci/run

  oldest:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/oldest test -n auto

  platforms:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.11", numpy: "numpy==2.0.*", openmp: "0" }
          - { os: ubuntu-24.04, python: "3.15", numpy: numpy, openmp: "1" }
          - { os: ubuntu-24.04, python: "3.14t", numpy: numpy, openmp: "1" }
          - { os: ubuntu-24.04-arm, python: "3.12", numpy: numpy, openmp: "1" }
          - { os: macos-15, python: "3.13", numpy: numpy, openmp: "0" }
          - { os: windows-2025, python: "3.13", numpy: numpy, openmp: "1" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    env:
      CTENSOR_CUDA: "0"
      CTENSOR_OPENMP: ${{ matrix.openmp }}
      PIP_ONLY_BINARY: safetensors # for 3.14t, a pre-release rather than a build with Rust
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "pip>=25.1"
      - run: python -m pip install --group test "${{ matrix.numpy }}" --editable .
      - run: python -m pytest -m "not peers"
