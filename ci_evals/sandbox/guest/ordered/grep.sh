#!/bin/sh
# grep, with the files of a recursive search in the order of their names and not the disk's.
# It lists the files that match, sorts those, and then searches them.
PATH=$(echo "$PATH" | sed "s|${0%/*}:||g")

recursive= names= quiet= has_pattern= value= plain= operands=0 folders= bare=
for word; do
  if [ -n "$value" ]; then value=; continue; fi
  case $plain$word in
    --) plain=x ;;
    --recursive | --dereference-recursive) recursive=1 ;;
    --files-with* | --count) names=1 ;;
    --quiet | --silent | --null* | --help | --version) quiet=1 ;;
    --no-filename) bare=1 ;;
    --regexp | --file) has_pattern=1 value=1 ;;
    --regexp=* | --file=*) has_pattern=1 ;;
    --include | --exclude | --exclude-dir | --max-count | --*context) value=1 ;;
    --*) ;;
    -?*)
      flags=${word%%[efmABCdD]*} rest=${word#"${word%%[efmABCdD]*}"}
      case $flags in *[rR]*) recursive=1 ;; esac
      case $flags in *[lLc]*) names=1 ;; esac
      case $flags in *[qzZ]*) quiet=1 ;; esac
      case $flags in *h*) bare=1 ;; esac
      case $rest in [ef]*) has_pattern=1 ;; esac
      case $rest in ?) value=1 ;; esac
      ;;
    *) operands=$((operands + 1)); [ ! -d "$word" ] || folders=1 ;;
  esac
done
[ -n "$has_pattern" ] || operands=$((operands - 1))
if [ -z "$recursive" ] || [ -n "$quiet" ] || { [ "$operands" -gt 0 ] && [ -z "$folders" ]; }; then
  exec grep "$@"
fi

found=$(mktemp) || exit 2
trap 'rm -f "$found"' EXIT
trap 'exit 141' PIPE
if [ -n "$names" ]; then
  grep "$@" >"$found"
  code=$?
  LC_ALL=C sort "$found"
  exit $code
fi
grep -lZ "$@" >"$found"
code=$?
[ -s "$found" ] || exit $code

# The same arguments again, less the paths.
value= plain=
for word; do
  shift
  if [ -n "$value" ]; then value=; set -- "$@" "$word"; continue; fi
  case $plain$word in
    --) plain=x ;;
    --regexp | --file | --include | --exclude | --exclude-dir | --max-count | --*context)
      value=1; set -- "$@" "$word" ;;
    --*) set -- "$@" "$word" ;;
    -?*) case ${word#"${word%%[efmABCdD]*}"} in ?) value=1 ;; esac; set -- "$@" "$word" ;;
    *) [ -n "$has_pattern" ] || set -- "$@" -e "$word"; has_pattern=1 ;;
  esac
done
[ -n "$bare" ] || set -- -H "$@"
LC_ALL=C sort -z "$found" | xargs -0 sh -c 'grep "$@"; exit 0' grep "$@" --
exit $code
