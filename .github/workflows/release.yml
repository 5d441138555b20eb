# Builds the wheels, the source distribution and the command, and keeps them as the run's artifacts.
# It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The command needs the C library of its builder or a later one, so the builder is old.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      PROGRAM: narrowcast${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install stable --profile minimal --no-self-update

      - name: Build the command
        env:
          # So that it runs without Visual C++'s runtime.
          CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
        run: |
          cargo +stable build --release --locked --package narrowcast-cli --target "$TARGET"
          mkdir -p dist
          tar -czf "dist/narrowcast-$TARGET.tar.gz" LICENSE-APACHE LICENSE-MIT -C "target/$TARGET/release" "$PROGRAM"

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          # On Linux it builds in a container, against another C library.
          args: --release --locked --out dist --target-dir target/wheel

      - name: Try both
        run: |
          tar -xzf "dist/narrowcast-$TARGET.tar.gz" "$PROGRAM"
          "./$PROGRAM" convert samples/tiny.safetensors first.safetensors --to bf16
          python -m pip install dist/*.whl
          python -c 'import narrowcast as nc; nc.convert("samples/tiny.safetensors", "second.safetensors", to="bf16")'
          cmp first.safetensors second.safetensors

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

      - name: Test the command on this system
        env:
          CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
        run: cargo +stable test --release --locked --package narrowcast-cli --target "$TARGET" --tests

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist
          if-no-files-found: error
