#!/usr/bin/env bash
# usage: recipes/mel_conversion/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Trains and scores StarGANv2-VC. CORPUS holds one folder of audio for each speaker, or has
# another layout in docs/corpora.md. Everything is written under WORK.
#
# Stages: 1 lists, 2 training, 3 converting held-out clips to the next speaker, 4 scoring.
#
#   --size tiny|full            the preset to use (tiny)
#   --audio copy|keep           train on 24 kHz copies with a peak of 1, or on CORPUS itself (copy)
#   --valid-every N             hold out about one clip in N (10)
#   --conversions N             convert and score at most N held-out clips (100)
#   --asr MODEL                 also score the words, as by openai/whisper-large-v3-turbo (none)
#   --speaker-encoder MODEL     also score the voice, as by microsoft/wavlm-base-plus-sv (none)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

size=tiny audio=copy valid_every=10 conversions=100
options=(size audio valid_every conversions asr speaker_encoder)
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

if in_stage 3 "conversion"; then
    # The style is that of the next speaker's first training clip.
    awk -F '|' -v OFS='\t' -v most="$conversions" '
        FNR == 1 { file++ }
        file == 1 { name[speakers++] = $0; next }
        { speaker = $NF; sub(/\|[0-9]+$/, "") }
        file == 2 && !(speaker in voice) { voice[speaker] = $0 }
        file == 3 && FNR == 1 { print "source", "speaker", "reference" }
        file == 3 && FNR <= most { to = (speaker + 1) % speakers; print $0, name[to], voice[to] }
    ' "$data"/{speakers,train_list,valid_list}.txt >"$work/.pairs.tsv"
    job fairseq-speech infer mel_conversion "$work/.pairs.tsv" --checkpoint "$checkpoint" \
        --out "$work/converted"
fi

if in_stage 4 "scoring"; then
    score_conversions "$work/converted"
fi
