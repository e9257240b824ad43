#!/usr/bin/env bash
# Includes point one way, and public headers need nothing that is not installed with them.
#
#   layering.sh SOURCE
set -euo pipefail
cd "$1"

status=0
forbid() {
  local reason=$1 pattern=$2
  shift 2
  if grep -rnP --include='*.h' --include='*.cc' "^\s*#\s*include\s*$pattern" "$@"; then
    echo "^ $reason"
    status=1
  fi
}

above='tests|bench|examples'
for layer in testing trainers nn tensor comm; do
  forbid "$layer may include only the layers below it" "[<\"](lockstep/)?(($above)/|lockstep\.h)" "$layer" \
    --exclude-dir=program
  above+="|$layer"
done
forbid "testing needs no trainer" '[<"](lockstep/)?trainers/' testing
forbid "a public header may include only public ones, and the standard library" \
  '(?!<(lockstep/.*|[a-z_]+|gtest/gtest\.h)>)\S' ./*/include
forbid "a lesson may use only the public headers" '"(?!lesson\.h)' examples
exit "$status"
