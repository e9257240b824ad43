#!/usr/bin/env bash
# The pinned digests, from other compilers and on other processors. ./dev machines runs these.
#
#   machines.sh BUILD sources                   only builds, to check the lists of files below
#   machines.sh BUILD compiler COMPILER LEVEL   built by that compiler, at each vector width here
#   machines.sh BUILD x86 PROCESSOR VECTORS     this build, under qemu as that processor
#   machines.sh BUILD aarch64                   built for Arm, under qemu
#   machines.sh BUILD mixed                     a job of one native and one emulated rank
set -euo pipefail

build=$1
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Only what the runs need, and with libraries that are headers, so that Arm needs none of its own.
compile() {
  printf '#include "%s"\n' base/{values,vectors,trace/recorder}.cc base/gpu/{memory,runtime_absent,waiting}.cc >"$work/base.cc"
  printf '#include "%s"\n' tensor/*.cc tensor/kernels/*.cc tensor/kernels/cuda/{cublas_absent,product}.cc >"$work/tensor.cc"
  printf '#include "%s"\n' nn/*.cc nn/*/*.cc data/dataset.cc tests/digests/*.cc >"$work/nn.cc"
  "$@" -std=c++20 -ffp-contract=off -fno-math-errno -fno-trapping-math -DLOCKSTEP_NEVER_FUSES -DFMT_HEADER_ONLY -DXXH_INLINE_ALL \
    -I. -I{base,comm,tensor,nn,data}/include -isystem /usr/include/eigen3 -ffunction-sections -fdata-sections -Wl,--gc-sections \
    "$work"/{base,tensor,nn}.cc tensor/kernels/cpu/product.cc -o "$work/digests"
}

# The command must pass, and must have used those vector instructions.
expect() {
  "${@:2}" | tee "$work/out"
  grep -qx "vector instructions: $1" "$work/out"
}

case $2 in
  sources) compile g++ -O0 ;;
  compiler)
    compile "$3" "$4"
    "$work/digests"
    if grep -qw avx512vl /proc/cpuinfo; then expect avx2 env LOCKSTEP_VECTORS=avx2 "$work/digests"; fi
    expect none env LOCKSTEP_VECTORS=none "$work/digests" small
    ;;
  x86) expect "$4" qemu-x86_64 -cpu "$3" "$build/tests/digests/digests" ;;
  aarch64)
    compile aarch64-linux-gnu-g++ -O3 -static
    expect neon qemu-aarch64 -cpu cortex-a72 "$work/digests"
    ;;
  mixed)
    flags=(--hidden "24,24" --activation gelu --optimizer adamw --schedule cosine --clip-norm 1 --steps 20 --verify)
    # shellcheck disable=SC2016  # Each rank's shell expands it.
    "$build/bin/lockstep-run" -n 2 sh -c \
      'if [ "$LOCKSTEP_RANK" = 1 ]; then exec qemu-x86_64 -cpu Nehalem "$@"; else exec "$@"; fi' \
      sh "$build/bin/trainer" "${flags[@]}" 2>&1 | tee "$work/out"
    grep -q "verified 20 steps" "$work/out"
    [[ $(grep -c "rank 1 cannot use AVX2" "$work/out") == 1 ]]
    grep -qx "$("$build/bin/trainer" --world-size 1 "${flags[@]}")" "$work/out"
    ;;
esac
