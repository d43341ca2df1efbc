name: restore
description: Stands in for actions/cache/restore.
inputs:
  path: { description: A folder }
  key: { description: The entry's name }
  restore-keys: { description: A prefix to fall back on }
runs:
  using: node20
  main: index.js
