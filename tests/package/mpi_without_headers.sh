#!/usr/bin/env bash
# The project configures where mpicxx is installed and its headers are not, as ./dev test leaves a
# new Debian machine. The mpicxx here is a stand-in, so that this holds whatever the host has.
#
#   mpi_without_headers.sh SOURCE
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/mpicxx" <<EOF
#!/bin/sh
case \$1 in
  -showme:compile) echo "-I$work/absent" ;;
  -showme:link) echo -lm ;;
  *) exit 1 ;;
esac
EOF
chmod +x "$work/mpicxx"

cmake -S "$1" -B "$work/build" -DMPI_CXX_COMPILER="$work/mpicxx" -DLOCKSTEP_BUILD_TESTS=ON \
  -DLOCKSTEP_USE_CUDA=OFF
targets=$(cmake --build "$work/build" --target help)
[[ $targets == *gloo_all_reduce* && $targets != *mpi_all_reduce* ]]
