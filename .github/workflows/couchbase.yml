# Runs the DCP and XDCR cases against Couchbase Server's Docker images.
name: Couchbase

on:
  schedule:
    - cron: "41 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # 7.2.4 has the rollback loop, which its report lists as a known failure.
        image: [enterprise-7.2.4, enterprise-7.6.6, enterprise-8.0.0, community-7.6.2]
    env:
      # The server lives only as long as the job.
      CB_USERNAME: Administrator
      CB_PASSWORD: password
      IMAGE: couchbase/server:${{ matrix.image }}
    steps:
      - uses: actions/checkout@v4

      - name: Start the server
        timeout-minutes: 15
        # On the host's network, the server can reach the kit's proxy.
        run: |
          docker run --detach --name couchbase --network host --ulimit nofile=200000:200000 "$IMAGE"
          until curl --silent --fail --output /dev/null http://127.0.0.1:8091/pools; do sleep 2; done
          docker exec couchbase couchbase-cli cluster-init --cluster 127.0.0.1 --services data --cluster-ramsize 2048 \
            --cluster-username "$CB_USERNAME" --cluster-password "$CB_PASSWORD"

      - uses: ./.github/actions/conform
        with:
          args: --target couchbase://127.0.0.1 --allow-cluster-changes --allow-inconclusive --pcap
          artifact: couchbase-${{ matrix.image }}

      - name: Save the server's logs
        if: ${{ failure() }}
        run: docker cp couchbase:/opt/couchbase/var/lib/couchbase/logs server-logs

      - if: ${{ failure() }}
        uses: actions/upload-artifact@v4
        with:
          name: couchbase-${{ matrix.image }}-logs
          path: server-logs
