# Publishes to the variable REGISTRY (host/path), as REGISTRY_USER with the secret REGISTRY_TOKEN.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  binaries:
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: amd64}
          - {runner: ubuntu-24.04-arm, platform: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - name: Build the image, and take its binary
        run: |
          buildah build --tag tablekeeper .
          buildah push tablekeeper "oci-archive:image-$PLATFORM.tar"
          buildah build --output built .
          test "v$(built/tablekeeper --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
          tar -czf "tablekeeper-linux-$PLATFORM.tar.gz" LICENSE -C built tablekeeper
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: "*.tar*"

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER }}
      REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Push the image
        run: |
          buildah login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_TOKEN"
          buildah manifest create release oci-archive:image-amd64.tar oci-archive:image-arm64.tar
          buildah manifest push --all release "docker://$REGISTRY/tablekeeper:${GITHUB_REF_NAME#v}"
      - name: Push the chart
        run: |
          yq --inplace '.image.repository = strenv(REGISTRY) + "/tablekeeper"' charts/tablekeeper/values.yaml
          helm package charts/tablekeeper
          helm registry login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_TOKEN"
          helm push tablekeeper-*.tgz "oci://$REGISTRY/charts"
      - name: Make the release
        run: |
          sha256sum tablekeeper-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --generate-notes tablekeeper-* SHA256SUMS crds/tablekeeper.yaml
