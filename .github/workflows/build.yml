name: build

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-24.04, preset: linux}
          - {os: ubuntu-24.04-arm, preset: linux}
          - {os: macos-15, preset: linux}
          - {os: windows-2025, preset: windows-msvc}
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: google/googletest
          ref: v1.15.2
          path: build/googletest
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: ilammy/msvc-dev-cmd@v1
      - run: python -m pip install --upgrade pip cmake ninja
      - run: cmake --workflow --preset ${{ matrix.preset }}
        env:
          GOOGLETEST_SOURCE: ${{ github.workspace }}/build/googletest
      - run: python -m pip install --group test ".[torch]"
      - run: python -m pytest tests/python/numpy tests/python/torch

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: pypa/cibuildwheel@v3.2.1
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
