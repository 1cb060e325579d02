#!/usr/bin/env bash
# usage: recipes/masked_set/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Trains a set expander on the audio below CORPUS, and expands one held-out utterance with it.
# Everything is written under WORK.
#
# Stages: 1 features, 2 training, 3 expansion; with --vocoder also 4 conversion, 5 scoring.
#
#   --size tiny|full            the preset to use (tiny)
#   --encoder NAME              a Hugging Face speech encoder or its folder (microsoft/wavlm-large)
#   --layer N                   its transformer layer (6)
#   --valid-every N             hold out about one recording in N (8)
#   --frames N                  frames to generate (15000)
#   --vocoder FILE              kNN-VC's HiFi-GAN, such as prematch_g_02500000.pt (none)
#   --source PATH               with it, the speech to convert: a file, a folder or a list of pairs
#   --reference PATH            and audio with the voice (the features of that held-out utterance)
#   --asr MODEL                 also score the words, as by openai/whisper-large-v3-turbo (none)
#   --speaker-encoder MODEL     also score the voice, as by microsoft/wavlm-base-plus-sv (none)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

size=tiny encoder=microsoft/wavlm-large layer=6 valid_every=8 frames=15000
vocoder='' source='' reference=''
options=(size encoder layer valid_every frames vocoder source reference asr speaker_encoder)
parse_arguments 2 "$@"
require_choice size tiny full
[[ ${vocoder:+given} == "${source:+given}" ]] || misuse "--vocoder and --source go together"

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

checkpoint=$work/$preset/checkpoint_best.pt

held_out() {
    find "$data/valid" -name '[!.]*.npy' | LC_ALL=C sort | sed -n 1p
}

if in_stage 3 "expansion"; then
    job fairseq-speech infer masked_set "$(held_out)" --count "$frames" \
        --checkpoint "$checkpoint" --out "$work/$preset/expanded.npy"
fi

if [[ -n $vocoder ]] && in_stage 4 "conversion"; then
    job fairseq-speech infer masked_set "${reference:-$(held_out)}" --count "$frames" \
        --checkpoint "$checkpoint" --source "$source" --vocoder "$vocoder" --out "$work/converted"
fi

if [[ -n $vocoder ]] && in_stage 5 "scoring"; then
    score_conversions "$work/converted"
fi
