#!/usr/bin/env bash
# Builds the library inside a user's project, unoptimised: with FetchContent from a git URL, then with add_subdirectory.
source "$(dirname "$0")/common.sh"

# A repository of the working tree, so that changes count before they are committed.
mkdir origin
git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -T - -c | tar -C origin -x
git -C origin init --quiet --initial-branch main
git -C origin add --all
git -C origin -c user.name=test -c user.email= commit --quiet --message "The working tree"

build_and_run -DFROM_GIT="file://$work/origin"
[[ ! -e build/_deps/neuralforge-build/tests && ! -e build/CPackConfig.cmake ]] ||
    fail "the subproject brought its tests or its packaging"
grep -qx 'CMAKE_BUILD_TYPE:STRING=' build/CMakeCache.txt || fail "the subproject chose the build type"

# The same clone and binary folder, so that the library is not compiled a second time.
rm build/c*_{shared,static}
build_and_run -DFROM_GIT= -DFROM_FOLDER="$work/build/_deps/neuralforge-src"
