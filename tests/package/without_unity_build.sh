#!/usr/bin/env bash
# Compiles each source of the libraries and programs by itself, and links them. In a unity build a
# file also sees what the files before it included, which can hide a missing #include.
#
#   without_unity_build.sh SOURCE
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Unoptimised, and for one kind of GPU, to be quick. With -k 0, Ninja reports every file that fails.
cmake -S "$1" -B "$work" -G Ninja -DLOCKSTEP_UNITY_BUILD=OFF -DCMAKE_BUILD_TYPE=None \
  -DLOCKSTEP_BUILD_TESTS=OFF -DLOCKSTEP_BUILD_LESSONS=OFF -DLOCKSTEP_CUDA_ARCHITECTURES=90-virtual
cmake --build "$work" --parallel "$(nproc)" --target lockstep_installable -- -k 0
