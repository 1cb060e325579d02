#!/usr/bin/env bash
# usage: recipes/masked_set/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Trains a set expander on the audio below CORPUS, and expands one held-out utterance with it.
# Everything is written under WORK.
#
# Stages: 1 features, 2 training, 3 expansion.
#
#   --size tiny|full            the preset to use (tiny)
#   --encoder NAME              a Hugging Face speech encoder or its folder (microsoft/wavlm-large)
#   --layer N                   its transformer layer (6)
#   --valid-every N             hold out about one recording in N (8)
#   --frames N                  frames to generate (15000)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

size=tiny encoder=microsoft/wavlm-large layer=6 valid_every=8 frames=15000
options=(size encoder layer valid_every frames)
parse_arguments 2 "$@"
require_choice size tiny full

corpus=${positional[0]}
data=$work/data
preset=set_expander
[[ $size == full ]] || preset+=_tiny

if in_stage 1 "features"; then
    fan_out features fairseq-speech prepare masked_set "$corpus" --out "$data" "${corpus_flags[@]}" \
        --encoder "$encoder" --layer "$layer" --valid-every "$valid_every"
fi

pack_data masked_set "$data"

if in_stage 2 "training"; then
    train "$preset" "$data" "$work/$preset"
fi

if in_stage 3 "expansion"; then
    held_out=$(find "$data/valid" -name '[!.]*.npy' | LC_ALL=C sort | sed -n 1p)
    job fairseq-speech infer masked_set "$held_out" --count "$frames" \
        --checkpoint "$work/$preset/checkpoint_best.pt" --out "$work/$preset/expanded.npy"
fi
