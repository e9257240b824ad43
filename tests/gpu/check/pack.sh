#!/usr/bin/env bash
# Packs a build's programs, Python package and GPU tests with Fashion-MNIST, for a host with no
# network.
#
#   pack.sh BUILD ARCHIVE
#
# BUILD may also be a build's stand_in folder, to rehearse without a GPU. An ARCHIVE that ends in
# .tar and not in .tar.xz is quicker to make, and may have any size.
set -euo pipefail

readonly build=$1 archive=$2
readonly most_mib=56
readonly programs=(bin/{trainer,lockstep-run,lockstep-bench} tests/gpu_test tests/sample_program)
readonly data=/usr/share/datasets/fashion-mnist
# The host has NVIDIA's libraries, and those must find the host's own C and C++ runtimes.
readonly left_to_the_host='/(ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cu[a-zA-Z]*|nccl))\.so'

here=$(dirname "$(realpath "$0")")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
readonly folder=$stage/lockstep-gpu

for program in "${programs[@]}"; do
  install -D --strip "$build/$program" "$folder/$program"
  # In the program, since LD_LIBRARY_PATH would force these libraries on the host's Python too.
  patchelf --force-rpath --set-rpath "\$ORIGIN/../lib" "$folder/$program"
done
ldd "${programs[@]/#/$build/}" | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev "$left_to_the_host" | xargs install -D -t "$folder/lib"
if [[ -d $build/python ]]; then
  mkdir "$folder/python"
  (cd "$build/python" && shopt -s nullglob &&
    tar -ch --exclude=bin --exclude=__pycache__ lockstep nanobind_backend*) | tar -C "$folder/python" -x
  patchelf --force-rpath --set-rpath "\$ORIGIN/../../lib" "$folder"/python/lockstep/_core.*.so
  ln -s ../../bin "$folder/python/lockstep/bin"
  install -D -m 644 -t "$folder/share/lockstep/python" "$build/share/lockstep/python/sitecustomize.py"
fi
install "$here/check.sh" "$folder/check"
install "$here"/{steps.sh,shared_dropout.py,torch_backend.py} "$here"/../../../bench/peers/pytorch_{training,models}.py "$folder"
# Any text will do to time the GPT.
cat "$here"/../../../docs/*.md >"$folder/manual.txt"
install -D -m 644 -t "$folder/fashion-mnist" "$data"/*.gz
echo "Fashion-MNIST is by Zalando Research, copyright 2017 Zalando SE, under the MIT licence:" \
  "https://github.com/zalandoresearch/fashion-mnist" >"$folder/fashion-mnist/README"
if [[ $(basename "$build") == stand_in ]]; then
  echo "This is the stand-in, not a GPU. Its speeds mean nothing." >"$folder/STAND-IN"
  sed -i '101,$ d' "$folder/manual.txt" # It is slow to score a long text.
fi
# With gzip it would be too large. At its quickest level, xz takes no longer.
XZ_OPT='-1 -T0' tar -C "$stage" --auto-compress -cf "$archive" lockstep-gpu

mib=$((($(stat -c %s "$archive") >> 20) + 1))
if [[ $archive == *.xz ]] && ((mib > most_mib)); then
  echo "pack: $archive takes $mib MiB, which is over $most_mib" >&2
  exit 1
fi
echo "$archive ($mib MiB). On the GPU host: tar xf $(basename "$archive") && lockstep-gpu/check"
