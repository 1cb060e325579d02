#!/usr/bin/env bash
# usage: recipes/av_hubert/grid.sh FACES SPEECH WORK [options] [KEY=VALUE ...]
#
# From videos of whole faces to three recognisers: from lips, from sound and from both. The
# schedules suit about 1,000 clips of GRID, on a CPU. FACES holds video/ID.mp4, with sound, and
# transcripts.tsv. SPEECH holds recordings of other people, to make babble from. Unless the table
# has the column split, one clip in 8 is held out for testing and one in 16 for validation.
#
# Stages: 1 crops, labels and babble, 2 pre-training, 3 lips, 4 sound, 5 both.
# It trains from a pack, unless --pack no is given.
#
#   --face-models DIR           the folder with the face models (fetched once)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

pack=yes face_models=''
options=(face_models)
parse_arguments 3 "$@"
[[ -z $sbatch$sbatch_training ]] || misuse "for SLURM, call run.sh beside this script"
faces=${positional[0]} speech=${positional[1]} pipes=${allow_pipes#no} tests=${allow_test_in_train#no}
here=$(dirname "${BASH_SOURCE[0]}")

run() {
    # Batches of 300 frames: these models gain more from many updates than from large ones.
    "$here/run.sh" "$work/split_faces" "$work" --video faces --face-models "$face_models" \
        --pack "$pack" --subsets "$subsets" --shards "$shards" --processes "$processes" --nodes "$nodes" \
        --overwrite "$overwrite" --resume "$resume" --allow-test-in-train "$allow_test_in_train" \
        dataset.max_tokens=300 "$@" ${overrides[@]+"${overrides[@]}"}
}

# Without blank_margin, CTC learns to write the words at the clip's edges.
fine_tuning=(--stage 4 +model.blank_margin=10)
fine_tuning+=("optimization.lr=[0.001]" model.dropout=0 "lr_scheduler.phase_ratio=[0.05,0.35,0.6]")
fine_tuning+=(--lm "$work/data/train.wrd" --lm-order 2 --lm-weight 1 --word-score 3)
babble=(--noise "$work/noise/babble" --snrs 0)

if in_stage 1 "crops, labels and babble"; then
    python=$(dirname "$(command -v fairseq-speech)")/python
    [[ -x $python ]] || python=python3
    "$python" "$here/hold_out.py" "$faces" "$work/split_faces"
    run --stop-stage 2
    job fairseq-speech prepare av_hubert_pretraining noise --babble "$speech" --out "$work/noise" \
        ${pipes:+--allow-pipes} ${tests:+--allow-test-in-train}
fi

if in_stage 2 "pre-training"; then
    # Lips take the longest to learn, so most updates predict the sound's clusters from them alone.
    from_lips=(model.modality_dropout=0.8 model.audio_dropout=0.9 model.mask_prob_image=0.15)
    # On a CPU, ReLU is faster than PReLU, and smaller frames pay for more channels.
    network=(+model.resnet_relu_type=relu model.resnet_width=16 model.resnet_input_pool=3)
    network+=(+model.attention_window=4 model.dropout=0 model.dropout_input=0)
    # Two of a clip's three seconds hold most of its speech.
    cropped=(task.pad_audio=false task.random_crop=true task.max_trim_sample_size=50)
    run --stage 3 --stop-stage 3 optimization.max_update=2000 "optimization.lr=[0.002]" \
        "${from_lips[@]}" "${network[@]}" "${cropped[@]}"
fi

if in_stage 3 "lips"; then
    run --modalities video --mirror yes "${fine_tuning[@]}" optimization.max_update=2483
fi

if in_stage 4 "sound"; then
    run --modalities audio "${fine_tuning[@]}" "${babble[@]}" optimization.max_update=3000
fi

if in_stage 5 "both"; then
    run --modalities audio,video "${fine_tuning[@]}" "${babble[@]}" optimization.max_update=1200 \
        "checkpoint.finetune_from_model=$(quoted "$work/ctc_video/checkpoint_last.pt")"
fi
