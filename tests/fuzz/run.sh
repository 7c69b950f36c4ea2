#!/usr/bin/env bash
# usage: tests/fuzz/run.sh [SECONDS]
# Runs libFuzzer on each parser, side by side, for 600 seconds by default. Findings are left in build-fuzz/.
set -euo pipefail
cd "$(dirname "$0")/../.."

./build.sh need clang libclang-rt-dev libomp-dev unzip
sanitize=(-g -O1 '-fsanitize=address,undefined' -fno-sanitize-recover=all)
cmake -B build-fuzz --log-level=NOTICE -DCMAKE_C_COMPILER=clang -DKEYSIEVE_CUDA=OFF -DBUILD_TESTING=OFF \
    -DCMAKE_C_FLAGS="${sanitize[*]} -fsanitize=fuzzer-no-link"
cmake --build build-fuzz --target experiments --parallel "$(nproc)"
read -ra libraries <<<"$(pkg-config --libs jansson libxxhash libzip sqlite3)"

mkdir -p build-fuzz/corpus/{file,npy,pickle,text}
cp tests/data/same/*.* tests/data/refuse/* build-fuzz/corpus/file
cp tests/data/same/npy-folder/q.npy build-fuzz/corpus/npy
for file in tests/data/same/*.pt; do unzip -p "$file" '*/data.pkl' >"build-fuzz/corpus/pickle/${file##*/}"; done
printf 'recall>=0.9' >build-fuzz/corpus/text/filter
printf '1%%..8%%:x2,16..2K:500' >build-fuzz/corpus/text/list

fuzzers=()
for target in file npy pickle text; do
    clang "${sanitize[@]}" -fsanitize=fuzzer -fopenmp -I. -D_GNU_SOURCE -DFUZZ_TARGET="fuzz_$target" tests/fuzz/targets.c \
        build-fuzz/{experiments/libexperiments,db/libdb,engine/libengine}.a "${libraries[@]}" -o "build-fuzz/$target"
    OMP_NUM_THREADS=1 "build-fuzz/$target" -max_total_time="${1:-600}" -timeout=60 -artifact_prefix="build-fuzz/$target-" \
        "build-fuzz/corpus/$target" 2>"build-fuzz/$target.log" &
    fuzzers+=($!)
done
status=0
for fuzzer in "${fuzzers[@]}"; do wait "$fuzzer" || status=1; done
tail -n 1 build-fuzz/*.log
exit "$status"
