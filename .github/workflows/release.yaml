# Tests every change under kind. A tag such as v0.2.0 also publishes the image and the chart; see docs/releasing.md.
name: release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    env:
      DISPATCH_SANDBOX_PROVIDER: kind
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test
      - run: make demo

  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Name the release
        run: |
          version=$(yq -p toml -o yaml .project.version pyproject.toml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, but pyproject.toml has version $version. Change one of them." >&2
            exit 1
          fi
          # A registry takes only lower-case names.
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          printf '%s\n' "VERSION=$version" "IMAGE=$registry/dispatch-operator" "CHARTS=oci://$registry/charts" >>"$GITHUB_ENV"
      - name: Build the image
        run: |
          docker build --tag "$IMAGE:$VERSION" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          # As the chart runs it on OpenShift: any user, and nowhere to write.
          docker run --rm --user 123456 --read-only "$IMAGE:$VERSION" run --help
      - name: Package the chart
        run: |
          yq -i '.image.repository = strenv(IMAGE)' charts/dispatch-operator/values.yaml
          helm package charts/dispatch-operator --version "$VERSION" --app-version "$VERSION"
      - name: Publish both
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE:$VERSION"
          helm push "dispatch-operator-$VERSION.tgz" "$CHARTS"
