#!/bin/sh
# find, with the paths that it prints in the order of their names and not the disk's.
PATH=$(echo "$PATH" | sed "s|${0%/*}:||g")

sorting= format=
for word; do
  # What a format prints can be sorted only if it is whole lines.
  case $format$word in x*'\n') ;; x*) exec find "$@" ;; esac
  format=
  case $word in
    -exec* | -ok* | -delete | -quit | -depth | -f[pl]* | -ls | --help | --version) exec find "$@" ;;
    -print0) sorting=-z ;;
    -printf) format=x ;;
  esac
done

found=$(mktemp) || exit 2
trap 'rm -f "$found"' EXIT
trap 'exit 141' PIPE
find "$@" >"$found"
code=$?
LC_ALL=C sort $sorting "$found"
exit $code
