name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  TURBO_TELEMETRY_DISABLED: "1"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, node: 20 }
          - { os: ubuntu-latest, node: 24 }
          - { os: macos-latest, node: 24, chromium: /Applications/Google Chrome.app/Contents/MacOS/Google Chrome }
          - { os: windows-latest, node: 24, chromium: 'C:\Program Files\Google\Chrome\Application\chrome.exe' }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      CHROMIUM: ${{ matrix.chromium || 'google-chrome' }}
      PLUMBLINE_REQUIRE_CHROMIUM: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      - uses: actions/cache@v4
        with:
          path: .turbo/cache
          key: turbo-${{ matrix.os }}-${{ matrix.node }}-${{ github.sha }}
          restore-keys: turbo-${{ matrix.os }}-${{ matrix.node }}-
      - name: Install lavapipe, which stands in for a GPU
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq mesa-vulkan-drivers
          echo PLUMBLINE_REQUIRE_GPU=1 >> "$GITHUB_ENV"
      - run: npm ci
      - run: npm test
      - run: npm run test:gpu
      - run: npm run test:browser
      - run: npm run test:deep
      - run: npm run test:packages
        if: runner.os == 'Linux'

  release:
    # Opens a pull request that applies the changesets, and publishes when that one is merged.
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          cache: npm
      - run: npm ci
      - uses: changesets/action@v1
        with:
          version: npm run release:version
          publish: npm run release:publish
        env:
          GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
