#!/usr/bin/env bash
# usage: recipes/stop_prediction/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Trains and scores a model of sentence boundaries. Everything is written under WORK.
#
# Stages: 1 clips, 2 training, 3 scoring, 4 cutting a recording into sentences.
#
#   --size tiny|full            the preset to use (tiny)
#   --source KIND               what CORPUS holds (sentences):
#                                 sentences  one audio file for each sentence
#                                 segments   the Kaldi folders train and valid, and perhaps test
#                                 libritts   the same three as LibriTTS subsets, or links to them
#   --chapters FOLDER           for libritts: holds READER/CHAPTER/CHAPTER.mp3
#   --valid-speakers LIST       for sentences: hold these out (about one file in 8)
#   --test-speakers LIST        for sentences: score on these (on valid)
#   --repeats N                 for sentences: perturbed uses of each in training (30)
#   --held-out-repeats N        for sentences: uses of each in valid and test (1)
#   --recording PATH            the file or folder that stage 4 cuts (the first held-out clip)
#   --target-seconds MIN,MAX    the clip lengths that stage 4 aims at (single sentences)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

size=tiny source=sentences chapters='' valid_speakers='' test_speakers='' recording=''
repeats=30 held_out_repeats=1 target_seconds=''
options=(size source chapters valid_speakers test_speakers repeats held_out_repeats recording)
options+=(target_seconds)
parse_arguments 2 "$@"
require_choice size tiny full
require_choice source sentences segments libritts
[[ $source != libritts || -n $chapters ]] || misuse "--source libritts needs --chapters"

corpus=${positional[0]}
data=$work/data
checkpoint=$work/model/checkpoint_best.pt

# The clips must have the window and the rate that training will use.
task_keys=()
for override in ${overrides[@]+"${overrides[@]}"}; do
    [[ ! $override =~ ^task\.(max_mel_frames|hop_length|sample_rate|mel_fmax)= ]] ||
        task_keys+=("${override#task.}")
done

# prepare NAME SOURCE ARGUMENT...
prepare() {
    fan_out "$1" fairseq-speech prepare stop_prediction "$source" "${@:2}" --out "$data" \
        "${corpus_flags[@]}" ${task_keys[@]+"${task_keys[@]}"}
}

if in_stage 1 "clips"; then
    if [[ $source == sentences ]]; then
        prepare clips "$corpus" --perturb --repeats "$repeats" --held-out-repeats "$held_out_repeats" \
            --valid-speakers "$valid_speakers" --test-speakers "$test_speakers"
    else
        for split in train valid test; do
            [[ $split != test || -d $corpus/test ]] || continue
            flags=(--split "$split")
            [[ $source == segments ]] || flags+=(--chapters "$chapters")
            prepare "clips-$split" "$corpus/$split" "${flags[@]}"
        done
    fi
fi

pack_data stop_prediction "$data"

if in_stage 2 "training"; then
    preset=stop_predictor
    [[ $size == full ]] || preset+=_tiny
    train "$preset" "$data" "$work/model"
fi

held_out=valid
[[ ! -d $data/test ]] || held_out='test'
[[ $source == sentences || -d $corpus/test || ! -d $corpus/valid ]] || held_out=valid  # test has gone

if in_stage 3 "scoring on $held_out"; then
    fairseq-validate "$data" --user-dir "$(fairseq-speech user-dir)" \
        --task stop_prediction --path "$checkpoint" --valid-subset "$held_out" --batch-size 4 \
        --num-workers 0 --distributed-world-size 1 --log-format json 2>&1 |
        tee -a "$work/scores.log" | tail -n 1
fi

if in_stage 4 "cutting"; then
    clips=("$data/$held_out"/*.wav)
    name=$(basename "${recording:-$held_out}")
    [[ -d $recording ]] || name=${name%.*}
    flags=(--checkpoint "$checkpoint" --out "$work/sentences/$name")
    [[ -z $target_seconds ]] || flags+=(--target-seconds "${target_seconds%,*}" "${target_seconds#*,}")
    job fairseq-speech infer stop_prediction "${recording:-${clips[0]}}" "${flags[@]}"
fi
