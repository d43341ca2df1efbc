name: checkout
description: Stands in for actions/checkout, with a real shallow fetch that leaves no credentials.
inputs:
  fetch-depth: { description: Commits to fetch, default: "1" }
  persist-credentials: { description: Must be false, default: "true" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        DEPTH: ${{ inputs.fetch-depth }}
        PERSIST: ${{ inputs.persist-credentials }}
        TOKEN: ${{ github.token }}
      run: |
        [ "$PERSIST" = false ]
        login=$(printf 'x-access-token:%s' "$TOKEN" | base64)
        git init -q .
        git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        git -c "http.extraheader=Authorization: Basic $login" fetch -q --depth "$DEPTH" origin "$GITHUB_SHA"
        git checkout -q FETCH_HEAD
