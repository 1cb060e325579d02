#!/usr/bin/env bash
# usage: recipes/mel_conversion/from_recordings.sh RECORDINGS WORK [options] [KEY=VALUE ...]
#
# From long recordings to clips, text, a trained voice model, conversions and their scores.
# RECORDINGS holds one folder of audio for each speaker. Everything is written under WORK.
#
# Stages: 0 cutting and transcribing into WORK/corpus, and then those of run.sh: 1 lists,
# 2 training, 3 conversion, 4 scoring.
#
#   --whisper MODEL             transcribes the clips and the conversions (openai/whisper-large-v3-turbo)
#   --target-seconds MIN,MAX    the clip lengths to aim at (2,15)
#   --size, --valid-every, --conversions, --speaker-encoder    as in run.sh

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

stage=0 whisper=openai/whisper-large-v3-turbo target_seconds=2,15
options=(whisper target_seconds size valid_every conversions speaker_encoder)
parse_arguments 2 "$@"

if in_stage 0 "cutting and transcribing"; then
    fan_out cutting fairseq-speech infer stop_prediction "${positional[0]}" --out "$work/corpus" \
        --transcribe "$whisper" --target-seconds "${target_seconds%,*}" "${target_seconds#*,}"
fi

flags=(--asr "$whisper")
for name in size valid_every conversions speaker_encoder stage stop_stage subsets overwrite resume \
    allow_test_in_train processes nodes pack shards sbatch sbatch_training; do
    [[ -z ${!name-} ]] || flags+=("--$name" "${!name}")
done
exec "$(dirname "${BASH_SOURCE[0]}")/run.sh" "$work/corpus" "$work" "${flags[@]}" \
    ${overrides[@]+"${overrides[@]}"}
