#!/usr/bin/env bash
# Runs fuzzers under caps on memory and time. What they learn, and any input that fails, stays in
# BUILD/fuzzing/NAME.
#
#   run.sh BUILD SECONDS [NAMES]
set -euo pipefail

readonly build=$1 seconds=$2
samples=$(realpath "$(dirname "$0")/../trainers/samples")
shift 2
(($# > 0)) || set -- arrays folders formats messages saved tables texts

npy() { printf "\x93NUMPY\x01\x00\x46\x00%-69s\n$3" "{'descr': '$1', 'fortran_order': False, 'shape': ($2), }"; }

seed_arrays() {
  local floats='\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40\0\0\xc8\x43'
  { npy '<f4' '4, 2' "$floats$floats" && printf '|||' && npy '|u1' '4,' '\0\1\0\1'; } >classes
  { npy '>i2' '4, 1' 'abcdefgh' && printf '|||' && npy '<f4' '4, 1' "$floats"; } >regression
  { npy '|b1' '4, 1' '\0\1\1\0' && printf '|||' && npy '<U1' '4,' 'a\0\0\0b\0\0\0a\0\0\0b\0\0\0'; } >words
  printf '\0\0\x08\x03\0\0\0\4\0\0\0\1\0\0\0\2abcdefgh|||\0\0\x08\x01\0\0\0\4\0\1\0\1' >idx
}

seed_folders() {
  mkdir -p ../gpt ../llama ../whole ../pair
  cp "$samples/format-1-gpt/model.safetensors" ../gpt
  cp "$samples/format-1-gpt/config.json" config
  cp "$samples/format-1-llama/model.safetensors" ../llama
  cp "$samples/format-1-llama/config.json" llama
  { cat "$samples/format-1-gpt/tokenizer.json" && printf '|||the hen\n'; } >characters
  # In these files, Ġ stands for a space, and Ã and © for the two bytes of é.
  local tokens='{"a":0,"b":1,"Ġ":2,"ab":3,"Ġab":4,"Ã":5,"©":6,"<|endoftext|>":7}'
  local text='ab  abba é<|endoftext|>a'
  printf '%s|||#version: 0.2\na b\nĠ ab\n|||%s' "$tokens" "$text" >pair
  printf '{"added_tokens":[{"id":7,"content":"<|endoftext|>"},{"id":8,"content":"bb","lstrip":false}],
    "pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},"normalizer":null,
    "model":{"type":"BPE","vocab":%s,"merges":["a b",["Ġ","ab"]]}}|||%s' "$tokens" "$text" >whole
}

seed_formats() {
  printf '<?xml version="1.0"?>\n<!-- a --><!DOCTYPE html><title>404 Not Found</title>' >page
  printf '\x80\x02cnumpy.core.multiarray\n_reconstruct\nq\0' >pickle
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

seed_texts() {
  printf 'A café 🙂\r\nof two lines,\rand a third\n' >plain
  iconv -f UTF-8 -t UTF-16 plain >wide
  gzip <plain >gzipped
  printf '{"prompt":"ab","completion":"c"}\n{"text":"d"}\n{"prompt":"","completion":"ef"}' >records
  local tokens
  tokens=$(printf '\\x%02x\\0' {1..24})
  printf '%b' "$tokens" >nano-gpt
  { printf '\x88\xd8\x34\1\1\0\0\0\x18' && head -c 1015 /dev/zero && cat nano-gpt; } >llm-c
  npy '<i2' '4, 6' "$tokens" >array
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
