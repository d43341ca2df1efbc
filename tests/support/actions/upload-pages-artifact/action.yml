name: upload-pages-artifact
description: Stands in for actions/upload-pages-artifact, which uploads a folder as one tar file.
inputs:
  name: { description: Unique in the run, default: github-pages }
  path: { description: A folder }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
      run: mkdir "$ARTIFACTS/$NAME" && tar -C "$FOLDER" -chf "$ARTIFACTS/$NAME/artifact.tar" .
