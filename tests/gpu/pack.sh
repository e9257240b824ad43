#!/usr/bin/env bash
# Packs a build's programs and GPU tests for a host with no network.
#
#   pack.sh BUILD ARCHIVE
set -euo pipefail

readonly build=$1 archive=$2
readonly most_mib=50
readonly programs=(bin/{trainer,lockstep-run,lockstep-bench} tests/gpu_test tests/sample_program)
# The host has NVIDIA's libraries, and those must find the host's own C and C++ runtimes.
readonly left_to_the_host='/(ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cu[a-zA-Z]*|nccl))\.so'

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
readonly folder=$stage/lockstep-gpu

for program in "${programs[@]}"; do
  install -D --strip "$build/$program" "$folder/$program"
done
ldd "${programs[@]/#/$build/}" | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev "$left_to_the_host" | xargs install -D -t "$folder/lib"
install "$(dirname "$0")/check.sh" "$folder/check"
tar -C "$stage" -czf "$archive" lockstep-gpu

mib=$((($(stat -c %s "$archive") >> 20) + 1))
if ((mib > most_mib)); then
  echo "pack: $archive takes $mib MiB, which is over $most_mib" >&2
  exit 1
fi
echo "$archive ($mib MiB). On the GPU host: tar xf $(basename "$archive") && lockstep-gpu/check"
