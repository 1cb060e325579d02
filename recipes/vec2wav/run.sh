#!/usr/bin/env bash
# usage: recipes/vec2wav/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Trains vec2wav and decodes the held-out utterances. CORPUS is a folder of audio, or has
# another layout in docs/corpora.md. Everything is written under WORK.
#
# Stages: 1 features, 2 training, 3 resynthesis, 4 conversion, 5 scoring.
#
#   --size tiny|full            the preset to use (tiny)
#   --encoder NAME              for the prompts; mel needs no download (microsoft/wavlm-large)
#   --layer N                   the encoder's layer (6)
#   --vq-wav2vec FILE           a fairseq checkpoint for the tokens (none: k-means)
#   --clusters N                k-means centres in each of two groups (320)
#   --valid-every N             hold out about one file in N (8)
#   --reference FILE            the voice to convert to (the last held-out utterance)
#   --conversions N             convert and score at most N held-out utterances (100)
#   --asr MODEL                 also score the words, as by openai/whisper-large-v3-turbo (none)
#   --speaker-encoder MODEL     also score the voice, as by microsoft/wavlm-base-plus-sv (none)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

size=tiny encoder=microsoft/wavlm-large layer=6 vq_wav2vec='' clusters=320 valid_every=8 reference=''
conversions=100
options=(size encoder layer vq_wav2vec clusters valid_every reference conversions asr speaker_encoder)
parse_arguments 2 "$@"
require_choice size tiny full

corpus=${positional[0]}
data=$work/data
checkpoint=$work/model/checkpoint_last.pt

if in_stage 1 "features"; then
    fan_out features fairseq-speech prepare vec2wav "$corpus" --out "$data" "${corpus_flags[@]}" \
        --encoder "$encoder" --layer "$layer" --vq-wav2vec "$vq_wav2vec" \
        --clusters "$clusters" --valid-every "$valid_every"
fi

pack_data vec2wav "$data"

if in_stage 2 "training"; then
    preset=vec2wav
    [[ $size == full ]] || preset+=_$size
    train "$preset" "$data" "$work/model"
fi

if in_stage 3 "resynthesis"; then
    job fairseq-speech infer vec2wav resynthesize "$data" --checkpoint "$checkpoint" \
        --out "$work/resynthesized"
fi

if in_stage 4 "conversion"; then
    voice=${reference:-$(tail -n 1 "$data/valid/wav.scp" | cut -d ' ' -f 2-)}
    { echo source && head -n "$conversions" "$data/valid/wav.scp" | cut -d ' ' -f 2-; } >"$work/.pairs.tsv"
    job fairseq-speech infer vec2wav convert "$work/.pairs.tsv" "$voice" --checkpoint "$checkpoint" \
        --out "$work/converted"
fi

if in_stage 5 "scoring"; then
    score_conversions "$work/converted"
fi
