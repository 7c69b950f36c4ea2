#!/usr/bin/env bash
# Remakes the pictures in this folder with build/keysieve, on a temporary database. It needs tmux, gnuplot, the DejaVu
# fonts, and a $KEYSIEVE_PYTHON with Pillow and PyTorch. With --answers it also remakes the pictures of a model, which
# takes transformers, ImageMagick, Chromium and about ten minutes.
set -euo pipefail

images=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
export PATH="$images/../../build:$PATH" KEYSIEVE_DB=$work/runs.db LC_ALL=C.UTF-8
unset NO_COLOR

terminal() { tmux -u -f /dev/null -S "$work/tmux" "$@"; }
trap 'terminal kill-server >/dev/null 2>&1 || true; rm -rf "$work"' EXIT

# Types keys, then waits until the progress bar has gone. Looking too soon would disturb the timings.
press() {
    (($# == 0)) || terminal send-keys "$@"
    sleep 3
    while terminal capture-pane -p | grep -E '[0-9]%  Esc cancels|[0-9]/[0-9]+  [a-z]+ing|Working' >/dev/null; do sleep 0.5; done
}

shoot() {
    terminal capture-pane -p -e -N | "${KEYSIEVE_PYTHON:-python3}" "$images/screenshot.py" "$images/$1.png"
}

figure() {
    keysieve export "${@:2}" -o "$work/$1.png"
    cp "$work/$1.png" "$images"
}

{
    keysieve niah --keys 2K..64K:x2 --depth 0%..100%:20% --bits 32 --timing off
    figure niah niah
    keysieve sweep sample:smollm2 --bits 16,32,64,128 --budget 0.5%..16%:x2 --fit-seed 1..5 --timing off
    figure curve curve --x budget --y mass --by bits
    keysieve run sample:smollm2
    figure residual residual
    figure heads series --y mass_by_head
    keysieve sweep sample:indexer --certificate paper,centered --retained 16 --timing off
    figure survival survival source=sample:indexer
    keysieve sweep gen:needle --keys 128K --queries 1 --bits 32,64,128 --timing full
    figure latency latency timing=full
    keysieve train-spotlight "$images/../../experiments/samples/smollm2.safetensors" -o "$work/hash.safetensors"
    keysieve experiment methods --hash-weights "$work/hash.safetensors" -o "$work/methods.png" --db "$work/methods.db" \
        --method topk,binarypc,quest,magicpig,snapkv,pyramidkv,compresskv,streaming,spotlight
    cp "$work/methods.png" "$images"
} >/dev/null

terminal new-session -d -x 132 -y 38 env TERM=xterm-256color keysieve --keys 32K --bits 32
press
press b Up Up Right Right Down Down
shoot explore
press b b Up Up Left Left Tab Down Enter
shoot dive
press Escape
press Escape
press o sample:indexer Enter
press '=' retained=16 Enter
shoot indexer
press o sample:smollm2 Enter
press '=' bits=128 Enter
press '=' bits=64 Enter
press 2 / 'source~smol fit-seed=1' Enter t final Enter Space Space Space
shoot runs
press Enter
shoot compare

[[ ${1:-} == --answers ]] || exit 0
terminal kill-server
keysieve evaluate HuggingFaceTB/SmolLM2-135M-Instruct --method topk,binarypc --fit greedy,refined --keys 512,1K,2K,4K \
    --new-tokens 11
maps=()
for map in 'method=dense:Dense' 'method=topk:Exact top-k' 'fit=greedy:BinaryPC, greedy fit' 'fit=refined:BinaryPC, refined fit'; do
    maps+=("$work/map${#maps[@]}.png")
    keysieve export niah origin=evaluate "${map%:*}" --title "${map#*:}" -o "${maps[-1]}"
done
montage "${maps[@]}" -tile 2x -geometry 700x+0+0 -depth 8 -strip "$images/accuracy.png"
keysieve evaluate HuggingFaceTB/SmolLM2-135M-Instruct --task continue --text /usr/share/common-licenses/GPL-3 \
    --method topk,binarypc,quest --budget 1%..8%:x2
figure kl kl

terminal new-session -d -x 132 -y 38 env TERM=xterm-256color keysieve model:HuggingFaceTB/SmolLM2-135M-Instruct \
    --keys 1K --budget 3%
press
shoot model
keysieve recommend model:HuggingFaceTB/SmolLM2-135M-Instruct --require 'kl<=0.02' --db "$work/verdict.db" \
    --text /usr/share/common-licenses/GPL-3 /usr/include/sqlite3.h
keysieve report --db "$work/verdict.db" -o "$work/report"
chromium --headless --hide-scrollbars --window-size=900,1400 --screenshot="$images/report.png" "$work/report/index.html"
