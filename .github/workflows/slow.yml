name: Slow tests

on:
  workflow_dispatch:
  schedule:
    - cron: "23 3 * * 1"

permissions:
  contents: read

jobs:
  slow:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      CTENSOR_CUDA: "0"
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # PyTorch without its GPU libraries
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install "pip>=25.1"
      - run: python -m pip install --group peers --editable .
      - run: python -m pytest --slow -m slow --durations 10
