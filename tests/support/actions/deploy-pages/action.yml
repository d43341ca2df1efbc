name: deploy-pages
description: Stands in for actions/deploy-pages, which replaces the site with one artifact.
inputs:
  artifact_name: { description: It must exist, default: github-pages }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.artifact_name }}
      run: rm -rf "$PAGES" && mkdir "$PAGES" && tar -C "$PAGES" -xf "$ARTIFACTS/$NAME/artifact.tar"
