name: cache
description: Stands in for actions/cache, and always misses.
inputs:
  path: { description: Folders }
  key: { description: The entry's name }
  restore-keys: { description: Prefixes to fall back on }
runs:
  using: composite
  steps:
    - shell: bash
      run: "true"
