#!/usr/bin/env bash
# Installs a build, moves the installed tree, and builds and runs programs against it with find_package and pkg-config.
# Usage: check.sh BUILD_DIR LIBDIR
build=$(realpath "$1")
source "$(dirname "$0")/common.sh"
prefix=$work/moved
libdir=$prefix/$2

"$cmake" --install "$build" --prefix "$work/installed"
mv "$work/installed" "$prefix"

[[ $("$prefix/bin/neuralforge" --version) == "neuralforge "* ]] || fail "the command did not run"

exported=$(nm -D --defined-only "$libdir/libneuralforge.so" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
declared=$(sed -n 's/^NF_API [^(]*\b\(nf_[a-z0-9_]*\)(.*/\1/p' "$prefix"/include/neuralforge/*.h | sort)
diff <(echo "$declared") <(echo "$exported") || fail "the exports (>) are not the headers' functions (<)"

build_and_run -DCMAKE_PREFIX_PATH="$prefix"

export PKG_CONFIG_PATH=$libdir/pkgconfig
shared_flags=$(pkg-config --cflags --libs neuralforge)
static_flags=$(pkg-config --cflags --libs --static neuralforge)
declare -A compilers=([c]=${CC:-cc} [cpp]=$cxx)
for language in "${languages[@]}"; do
    compile=("${compilers[$language]}" "source/vector_add.$language")
    "${compile[@]}" -o "${language}_shared" $shared_flags -Wl,-rpath,"$libdir"
    "${compile[@]}" -o "${language}_static" ${static_flags/-lneuralforge/-l:libneuralforge.a}
done
expect_sums .
