name: save
description: Stands in for actions/cache/save. An entry can't be changed.
inputs:
  path: { description: A folder }
  key: { description: The entry's name }
runs:
  using: node20
  main: index.js
