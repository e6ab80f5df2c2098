#!/usr/bin/env bash
# Installs a build, moves the installed tree, and builds and runs a program against it in each supported way.
# Usage: check.sh BUILD_DIR LIBDIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cmake=${CMAKE:-cmake}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix=$work/moved
libdir=$prefix/$2

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Usage: expect_sum PROGRAM shared|static
expect_sum() {
    local linkage=static
    if [[ $(readelf -d "$1") == *'[libneuralforge.so.'* ]]; then linkage=shared; fi
    [[ $linkage == "$2" ]] || fail "$1 is linked to the $linkage library"
    [[ $("$1") == "11 22 33 44, on "* ]] || fail "$1 did not print the sum"
}

"$cmake" --install "$1" --prefix "$work/installed"
mv "$work/installed" "$prefix"
cp -r "$here/consumer" "$work/source"
cp "$here/../../examples/vector_add.c" "$work/source"
cd "$work"

[[ $("$prefix/bin/neuralforge" --version) == "neuralforge "* ]] || fail "the command did not run"

exported=$(nm -D --defined-only "$libdir/libneuralforge.so" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
declared=$(sed -n 's/^NF_API [^(]*\b\(nf_[a-z0-9_]*\)(.*/\1/p' "$prefix"/include/neuralforge/*.h | sort)
diff <(echo "$declared") <(echo "$exported") || fail "the exports (>) are not the headers' functions (<)"

"$cmake" -S source -B build -DCMAKE_PREFIX_PATH="$prefix"
"$cmake" --build build
expect_sum build/cmake_shared shared
expect_sum build/cmake_static static

export PKG_CONFIG_PATH=$libdir/pkgconfig
shared_flags=$(pkg-config --cflags --libs neuralforge)
static_flags=$(pkg-config --cflags --libs --static neuralforge)
"${CC:-cc}" source/vector_add.c -o pkg_shared $shared_flags -Wl,-rpath,"$libdir"
"${CC:-cc}" source/vector_add.c -o pkg_static ${static_flags/-lneuralforge/-l:libneuralforge.a}
expect_sum ./pkg_shared shared
expect_sum ./pkg_static static
