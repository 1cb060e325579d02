#!/usr/bin/env bash
# usage: recipes/mel_conversion/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Trains and scores StarGANv2-VC. CORPUS holds one folder of audio for each speaker, or has
# another layout in docs/corpora.md. Everything is written under WORK.
#
# Stages: 1 lists, 2 training, 3 converting one clip, 4 scoring.
#
#   --size tiny|full            the preset to use (tiny)
#   --audio copy|keep           train on 24 kHz copies with a peak of 1, or on CORPUS itself (copy)
#   --valid-every N             hold out about one clip in N (10)
#   --content REGEX             the part of a file's name that tells what is said, to score that too

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

size=tiny audio=copy valid_every=10 content=''
options=(size audio valid_every content)
parse_arguments 2 "$@"
require_choice size tiny full
require_choice audio copy keep

corpus=${positional[0]}
data=$work/data
# The last checkpoint: a GAN's validation loss does not rank them.
checkpoint=$work/train/checkpoint_last.pt

if in_stage 1 "lists"; then
    selection=("${corpus_flags[@]}" --valid-every "$valid_every")
    [[ $audio == keep ]] || selection+=(--copy-audio)
    job fairseq-speech prepare mel_conversion "$corpus" --out "$data" "${selection[@]}"
fi

pack_data mel_conversion "$data"

if in_stage 2 "training"; then
    preset=stargan_v2_vc
    [[ $size == full ]] || preset+=_tiny
    train "$preset" "$data" "$work/train"
fi

if in_stage 3 "converting one clip"; then
    line=$(tail -n 1 "$data/valid_list.txt")
    job fairseq-speech infer mel_conversion "${line%|*}" --checkpoint "$checkpoint" \
        --speaker="$(head -n 1 "$data/speakers.txt")" --out "$work/converted"
fi

if in_stage 4 "scoring"; then
    job run_python "$(dirname "${BASH_SOURCE[0]}")/score.py" "$data" \
        --checkpoint "$checkpoint" --out "$work/scores" --content="$content"
fi
