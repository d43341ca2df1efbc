name: cache
description: Stands in for actions/cache, which saves in a post step, and only after a success.
inputs:
  path: { description: A folder }
  key: { description: The entry's name }
  restore-keys: { description: A prefix to fall back on }
runs:
  using: node20
  main: restore/index.js
  post: save/index.js
  post-if: success()
