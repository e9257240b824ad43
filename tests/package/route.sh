#!/usr/bin/env bash
# Gets Lockstep by one of the manual's routes, outside the checkout. Then trains with it, and builds
# and runs the manual's own samples against it. The route `release` builds and runs the last
# release's lessons against an install.
#
#   route.sh install|deb|fetch|release SOURCE BUILD
set -euo pipefail

readonly route=$1 source=$2 build=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() { echo "route: $*" >&2 && exit 1; }
need() { command -v "$1" >/dev/null || { echo "skipped: needs $1" && exit 77; }; }

# sample PAGE LANGUAGE PHRASE prints the first such block that has the phrase.
sample() {
  awk -v fence="\`\`\`$2" -v phrase="$3" '
    inside && $0 == "```" { inside = 0; if (found = index(text, phrase)) exit }
    inside { text = text $0 "\n" }
    $0 == fence { inside = 1; text = "" }
    END { if (found) printf "%s", text; exit !found }' "$source/$1" ||
    fail "$1 has no $2 sample with '$3'"
}

# Runs the commands of docs/install.md that have the phrase, with a home folder of their own. ./dev
# would compile everything again in build/release, so that is a link to the existing build, and
# stand-ins replace the tools that compile and that look for packages.
run_the_manuals_commands() {
  mkdir build home
  ln -s "$build" build/release
  sample docs/install.md sh "$1" | sed "s|^\./dev|'$source/dev'|" >commands.sh
  # shellcheck disable=SC2317,SC2329 # ./dev calls these functions.
  (
    cmake() { [[ $1 != --install ]] || command cmake "$@"; }
    dpkg-query() { echo installed; }
    export -f cmake dpkg-query
    HOME=$work/home LOCKSTEP_BUILD_DIR=$work/build bash -e commands.sh
  )
}

build_project() {
  cmake -S project -B project/build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
  cmake --build project/build --parallel "$(nproc)"
  project/build/demo --world-size 3
}

check_flags_of() {
  local command
  command=$(grep -F -e "-o CMakeFiles/$1" project/build/compile_commands.json)
  [[ ! $command =~ ffp-contract|-Wall|-O3 ]] || fail "Lockstep's flags reach a user's file: $command"
}

train_with() {
  "$1" --version | grep 'backends: shm, gloo'
  local pinned
  pinned=$(grep 'readme_digest =' "$source/tests/digests/cases.h" | cut -d '"' -f 2)
  "$1" --world-size 4 | grep -x "digest $pinned" || fail "$1 does not give the digest $pinned"
}

use_installed() {
  mv "$1" moved # Nothing may depend on where it was put.
  ! grep -rF -e "$source" -e "$build" moved/lib*/ --include='*.cmake' || fail "it names the checkout"
  (cd moved/share/doc/lockstep/docs && grep -o '\.\./[^)]*/lockstep/[^)]*' reference.md | xargs ls >/dev/null) ||
    fail "the reference does not lead to the headers"
  train_with moved/bin/trainer
  sample docs/install.md cmake find_package >project/CMakeLists.txt
  sample docs/testing.md cmake my_tests >>project/CMakeLists.txt
  sample docs/testing.md cpp LOCKSTEP_TEST >project/my_tests.cc
  sample docs/gpu.md cmake lockstep_formulas >>project/CMakeLists.txt
  cp "$source/tests/package/scale.cc" project/
  build_project -DCMAKE_PREFIX_PATH="$work/moved"
  check_flags_of my_tests.dir
  ctest --test-dir project/build --no-tests=error --output-on-failure

  # The same project, as on a machine that has no nvcc.
  cmake -S project -B without-cuda -DCMAKE_PREFIX_PATH="$work/moved" -DCMAKE_CUDA_COMPILER=NOTFOUND
  cmake --build without-cuda --target demo

  cmake -S moved/share/doc/lockstep/examples -B lessons -DCMAKE_PREFIX_PATH="$work/moved"
  cmake --build lessons --target 01_gather
  lessons/examples/01_gather
}

mkdir project
sample README.md cpp 'int main' >project/main.cc
case $route in
  install)
    run_the_manuals_commands './dev install' >/dev/null
    use_installed home/.local
    ;;
  deb)
    need dpkg-shlibdeps
    need file
    run_the_manuals_commands './dev deb'
    depends=$(dpkg-deb --field build/lockstep_*.deb Depends)
    echo "Depends: $depends"
    for package in 'libc6 (' 'libstdc++6 (' libgloo-dev libfmt-dev libzip-dev; do
      [[ $depends == *"$package"* ]] || fail "it does not depend on $package"
    done
    dpkg-deb --extract build/lockstep_*.deb root
    use_installed root/usr
    ;;
  fetch)
    need git
    # A repository of the files as they are now, committed or not.
    mkdir lockstep
    (cd "$source" && cp -r CMakeLists.txt CONTRIBUTING.md README.md base bench cmake comm data docs examples nn programs tensor testing tests trainers "$work/lockstep")
    git -C lockstep init --quiet --initial-branch main
    git -C lockstep add .
    git -C lockstep -c user.name=test -c user.email=test@localhost commit --quiet -m Copy
    sample docs/install.md cmake FetchContent | sed "s|REPOSITORY_URL|file://$work/lockstep|" >project/CMakeLists.txt
    # Without CUDA, which no other test builds, and unoptimised, to be quick.
    build_project -DLOCKSTEP_USE_CUDA=OFF -DCMAKE_BUILD_TYPE=None
    check_flags_of demo.dir
    readonly fetched=project/build/_deps/lockstep-build
    [[ ! -e $fetched/tests && ! -e $fetched/examples ]] || fail "it builds tests or lessons"
    # One step, since unoptimised code trains slowly.
    digest=$("$build/bin/trainer" --hidden 8 --steps 1)
    $fetched/bin/trainer --hidden 8 --steps 1 | grep -x "$digest" || fail "it does not give the $digest"

    # What `./dev build` builds must be all that an install needs.
    cmake project/build -DLOCKSTEP_INSTALL=ON
    cmake --build project/build --parallel "$(nproc)" --target lockstep_installable
    cmake --install project/build --prefix prefix | grep liblockstep_testing
    ;;
  release)
    need git
    readonly release=8f01463
    git -C "$source" cat-file -e "$release^{commit}" 2>/dev/null ||
      { echo "skipped: needs a clone that has the commit $release" && exit 77; }
    git -C "$source" archive "$release" examples | tar -x
    cmake --install "$build" --prefix "$work/prefix" >/dev/null
    cmake -S examples -B lessons -DCMAKE_PREFIX_PATH="$work/prefix"
    # Only the numbered lessons. The one for libtorch takes as long to compile as all of them.
    mapfile -t lessons < <(basename -s .cc examples/[0-9]*.cc)
    cmake --build lessons --parallel "$(nproc)" --target "${lessons[@]}"
    for lesson in "${lessons[@]}"; do
      # That lesson fails on purpose.
      [[ $lesson == 08_deadlock ]] || "lessons/examples/$lesson" >/dev/null || fail "$lesson failed"
    done
    ;;
  *) fail "there is no route '$route'" ;;
esac
