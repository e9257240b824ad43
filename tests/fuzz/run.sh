#!/usr/bin/env bash
# Runs fuzzers under caps on memory and time. What they learn, and any input that fails, stays in
# BUILD/fuzzing/NAME.
#
#   run.sh BUILD SECONDS [NAMES]
set -euo pipefail

readonly build=$1 seconds=$2
samples=$(realpath "$(dirname "$0")/../trainers/samples")
shift 2
(($# > 0)) || set -- arrays messages saved tables

npy() { printf "\x93NUMPY\x01\x00\x46\x00%-69s\n$3" "{'descr': '$1', 'fortran_order': False, 'shape': ($2), }"; }

seed_arrays() {
  local floats='\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40\0\0\xc8\x43'
  { npy '<f4' '4, 2' "$floats$floats" && printf '|||' && npy '|u1' '4,' '\0\1\0\1'; } >classes
  { npy '>i2' '4, 1' 'abcdefgh' && printf '|||' && npy '<f4' '4, 1' "$floats"; } >regression
  { npy '|b1' '4, 1' '\0\1\1\0' && printf '|||' && npy '<U1' '4,' 'a\0\0\0b\0\0\0a\0\0\0b\0\0\0'; } >words
  printf '\0\0\x08\x03\0\0\0\4\0\0\0\1\0\0\0\2abcdefgh|||\0\0\x08\x01\0\0\0\4\0\1\0\1' >idx
}

seed_messages() {
  printf '\x20\x0d\1\0\0\0\0\0\0\0\4\1\0\0\0k\1\0\0\0007\0\0\0\0\1\0\0\0\0\0\0\0' >add
}

seed_saved() { cp "$samples"/format-1/*.safetensors .; }

seed_tables() {
  head -n 12 "$samples/plants.csv" >plain
  tr ',.' ';,' <plain >european
  iconv -t UTF-16 plain >wide
  gzip <plain >gzipped
  printf 'A title\n\n"a, b"\tc\td\r\n1e3\tNA\t0.5\n2\tx\t1.5\n\ty\t7\n4\tx\t2\n' >untidy
}

for name; do
  mkdir -p "$build/fuzzing/$name/corpus"
  cd "$build/fuzzing/$name/corpus"
  "seed_$name"
  cd ..
  echo "fuzzing $name for $seconds s"
  "$build/tests/fuzz/fuzz_$name" corpus -max_total_time="$seconds" -timeout=10 -max_len=4096 \
    -rss_limit_mb=2048 -malloc_limit_mb=512 >log 2>&1 || { tail -n 60 log && exit 1; }
  grep -E '^#[0-9]+\s+DONE' log
done
