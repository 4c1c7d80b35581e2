# Builds and tests each platform on its own runner, and packs the binaries that were tested into one tarball.
# A tag also drafts a GitHub release. Nothing is published to npm.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: darwin-x64, runner: macos-15-intel }
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      PLATFORM: ${{ matrix.platform }}
      MACOSX_DEPLOYMENT_TARGET: "13.0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: rustup toolchain install 1.94.0 --profile minimal && rustup default 1.94.0
      - name: Install the programs that the tests run
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes golang-go golang-golang-x-mod-dev strace iproute2 patch faketime chromium
      - run: npm run build
      - name: Build for glibc 2.28 rather than the runner's
        if: runner.os == 'Linux'
        run: |
          binary=$(scripts/cross.sh "$PLATFORM")
          cp "$binary" "aegis.$PLATFORM.node"
      - run: npm test
        env:
          AEGIS_PREBUILT: "1"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.platform }}
          path: aegis.${{ matrix.platform }}.node
          if-no-files-found: error

  windows:
    runs-on: windows-2025
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo build --locked

  pack:
    needs: [build, windows]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v5
        with:
          pattern: binary-*
          merge-multiple: true
          path: ${{ runner.temp }}/binaries
      - run: npm run dist
        env:
          AEGIS_BINARIES: ${{ runner.temp }}/binaries
      - uses: actions/attest-build-provenance@v3
        with:
          subject-path: dist/*.tgz
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: dist/*.tgz
      - if: github.ref_type == 'tag'
        run: gh release create "$GITHUB_REF_NAME" dist/*.tgz --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
