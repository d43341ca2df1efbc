name: upload-artifact
description: Stands in for actions/upload-artifact, with its rules on names, paths and hidden files.
inputs:
  name: { description: Unique in the run }
  path: { description: A folder }
  if-no-files-found: { description: warn or error, default: warn }
  retention-days: { description: Days, default: "90" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
        EMPTY: ${{ inputs.if-no-files-found }}
      run: |
        files=$(cd "$FOLDER" && find -L . -type f -not -path '*/.*') || files=
        if [ -z "$files" ]; then [ "$EMPTY" != error ]; exit; fi
        if grep '[":<>|*?]' <<<"$NAME $files"; then exit 1; fi
        mkdir "$ARTIFACTS/$NAME"
        tar -C "$FOLDER" -ch --verbatim-files-from -T - <<<"$files" | tar -C "$ARTIFACTS/$NAME" -x
