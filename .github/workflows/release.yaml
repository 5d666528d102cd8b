# Publishes the packages, the image and the chart for a tag such as v1.2.3. CONTRIBUTING.md says what it needs.
name: release

on:
  push:
    tags: ['v[0-9]+.[0-9]+.[0-9]+']

permissions:
  contents: read

concurrency: release

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false, fetch-depth: 0 }
      - uses: actions/setup-node@v5
        with: { node-version: 24 }
      - run: npm ci
      - name: Check that every version is the tag's
        run: node scripts/release.js "$GITHUB_REF_NAME"
      - run: npm run lint
      - run: npm run api -- --check
      - run: npm test

  image-and-chart:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-node@v5
        with: { node-version: 24 }
      - uses: azure/setup-helm@v4
      - run: npm ci
      - name: Name the image and the chart for the repository, in the lower case that a registry needs
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY,,}/charts" >>"$GITHUB_ENV"
      - run: npm run image -- --tag "$IMAGE"
      - name: Check that the image runs
        run: test "$(docker run --rm "$IMAGE" --version)" = "${GITHUB_REF_NAME#v}"
      - name: Package the chart, with that image as its default
        run: |
          sed -i "s|^image: .*|image: $IMAGE|" deploy/chart/values.yaml
          helm package deploy/chart --destination "$RUNNER_TEMP"
      - name: Push both
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE"
          helm push "$RUNNER_TEMP/hawser-${GITHUB_REF_NAME#v}.tgz" "$CHARTS"

  # Last, since npm never takes a version twice.
  packages:
    needs: image-and-chart
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-node@v5
        with: { node-version: 24, registry-url: 'https://registry.npmjs.org' }
      - run: npm ci
      - name: Publish each package after those that it needs, unless an earlier attempt did
        env:
          NODE_AUTH_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          names=$(node scripts/release.js "$GITHUB_REF_NAME")
          for name in $names; do
            if [[ -n $(npm view "$name@${GITHUB_REF_NAME#v}" version 2>/dev/null) ]]; then continue; fi
            # npm refuses provenance from a repository that the package does not name.
            npm pkg set --workspace "$name" repository.type=git \
              "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" "repository.directory=packages/${name#*/}"
            npm publish --workspace "$name" --access public --provenance
          done
