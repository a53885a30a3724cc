name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  binaries:
    strategy:
      matrix:
        # An older glibc than the image's, so that the binaries run there too.
        include:
          - {runner: ubuntu-22.04, folder: amd64}
          - {runner: ubuntu-22.04-arm, folder: arm64}
          - {runner: macos-14, folder: darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95.0
      - run: cargo build --locked --release --package lifeboat
      - run: test "v$(target/release/lifeboat --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
      - run: tools/archive.sh target/release/lifeboat dist
      - run: mkdir "dist/$FOLDER" && cp target/release/lifeboat "dist/$FOLDER"
        env:
          FOLDER: ${{ matrix.folder }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.folder }}
          path: dist
  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      # The repository variable names the OCI registry that takes the workflow's token.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Push the image, and package a chart that names it
        run: |
          version=${GITHUB_REF_NAME#v}
          image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build --platform linux/amd64,linux/arm64 --build-arg BINARY=prebuilt --tag "$image:$version" --push .
          sed -i -e '/No image is published/d' -e "s|localhost/lifeboat|$image|" charts/lifeboat/values.yaml
          helm package charts/lifeboat --version "$version" --app-version "$version" --destination dist
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*.tar.gz dist/*.sha256 dist/*.tgz
