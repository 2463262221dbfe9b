# Runs the suite, fuzzes in shards, merges the reports and publishes them.
name: Conformance

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [reference, nats]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/conform
        with:
          args: --target ${{ matrix.target }} --pcap
          artifact: part-suite-${{ strategy.job-index }}

  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [reference, nats]
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/conform
        with:
          command: fuzz
          args: --target ${{ matrix.target }} --seed ${{ github.run_number }} --shard ${{ matrix.shard }}/4 --time 5m
          artifact: part-fuzz-${{ strategy.job-index }}

  # A failure is what most needs publishing, so the last two jobs run after one too.
  merge:
    needs: [suite, fuzz]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: part-*
          path: parts
      - uses: ./.github/actions/conform
        with:
          command: report
          reports: parts
          out: site
      - if: ${{ !cancelled() }}
        uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    needs: merge
    if: ${{ !cancelled() && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
