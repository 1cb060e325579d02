#!/usr/bin/env bash
# usage: recipes/av_hubert/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Pre-trains, fine-tunes and scores AV-HuBERT. CORPUS holds video/ID.mp4, audio/ID.wav and
# transcripts.tsv (columns id and text), or has another layout in docs/corpora.md. Everything is
# written under WORK.
#
# Stages: 1 crops and manifests, 2 MFCC cluster labels, 3 pre-training, 4 fine-tuning, 5 decoding.
# Overrides reach both 3 and 4; run a stage alone to give it one of its own.
#
#   --video mouths|faces        what the videos show; faces are cropped first (mouths)
#   --face-models DIR           for that: the folder with the face models (fetched once)
#   --size tiny|base|large      the presets to use (tiny); before its last round, large is base
#   --head ctc|seq2seq          the recogniser (ctc)
#   --modalities LIST           for fine-tuning and decoding: audio, video or audio,video (all there are)
#   --speakers LIST             keep only these, by the column speaker or by folder (all)
#   --valid-every N             hold out about one clip in N (8)
#   --subwords N                SentencePiece pieces, at most, for seq2seq (1000)
#   --rounds N                  of pre-training; each after the first clusters the one before (1)
#   --clusters LIST             classes in each round; the last number is repeated (100)
#   --layers LIST               the layer clustered for round 2, 3, ... (9,12; for tiny, 2)
#   --noise DIR                 lists from `prepare ... noise`: train in noise, and score by SNR
#   --snrs LIST                 those SNRs, in dB (10,5,0,-5,-10)
#   --lm FILE                   decode with this language model: ARPA, KenLM or plain text
#   --lm-order N, --lm-weight X, --word-score X   its settings, as for `infer`
#   --mirror yes|no             for ctc with video: average with the mirrored video (no)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

video=mouths face_models='' size=tiny head=ctc modalities='' speakers=''
valid_every=8 subwords=1000 rounds=1 clusters=100 layers='' noise='' snrs=10,5,0,-5,-10
lm='' lm_order='' lm_weight='' word_score='' mirror=no
options=(video face_models size head modalities speakers valid_every subwords)
options+=(rounds clusters layers noise snrs lm lm_order lm_weight word_score mirror)
parse_arguments 2 "$@"
require_choice video mouths faces
require_choice size tiny base large
require_choice head ctc seq2seq
require_choice mirror yes no
[[ $rounds =~ ^[1-9][0-9]*$ ]] || misuse "--rounds is a positive number"
[[ -n $layers ]] || { [[ $size == tiny ]] && layers=2 || layers=9,12; }
[[ $clusters,$layers =~ ^[0-9]+(,[0-9]+)+$ ]] || misuse "--clusters and --layers are lists such as 9,12"

corpus=${positional[0]}
[[ $video == faces || -d $corpus/video || -n $(find -L "$corpus" -iname '*.mp4' -print -quit 2>/dev/null) ]] &&
    recorded=audio,video || recorded=audio
modalities=${modalities:-$recorded}
require_choice modalities audio video audio,video
data=$work/data
# dict.wrd.txt lists either words or pieces, so seq2seq has a folder of its own.
[[ $head == ctc ]] && texts=$data || texts=$work/data_subwords
noisy=()
[[ -z $noise ]] || noisy=("task.noise_wav=$(quoted "$noise")" task.noise_prob=0.25)

# numbered NAME ROUND: km, km2, km3, ...
numbered() {
    (($2 == 1)) && printf %s "$1" || printf %s "$1$2"
}

# nth LIST N: counted from 1, or the last one.
nth() {
    local values
    IFS=, read -ra values <<<"$1"
    printf %s "${values[$2 < ${#values[@]} ? $2 - 1 : ${#values[@]} - 1]}"
}

prepare=(fairseq-speech prepare av_hubert_pretraining)

# write_labels ROUND [--checkpoint FILE --layer N]
write_labels() {
    fan_out "labels$1" "${prepare[@]}" clusters "$data" --label "$(numbered km "$1")" \
        --clusters "$(nth "$clusters" "$1")" "${@:2}"
}

encoder=$work/$(numbered pretrain "$rounds")/checkpoint_last.pt
recogniser=$work/${head}_${modalities/,/_}
((rounds == 1)) || recogniser+=_round$rounds

if [[ $video == faces ]] && in_stage 1 "mouth crops"; then
    fan_out crops "${prepare[@]}" crops "$corpus" --out "$work/crops" --subsets "$subsets" \
        ${face_models:+--face-models "$face_models"}
    corpus=$work/crops corpus_flags=(--subsets '')
fi

if in_stage 1 "manifests"; then
    selection=(--speakers "$speakers" "${corpus_flags[@]}" --valid-every "$valid_every")
    job "${prepare[@]}" manifests "$corpus" --out "$data" "${selection[@]}"
    [[ $head == ctc ]] ||
        job "${prepare[@]}" manifests "$corpus" --out "$texts" "${selection[@]}" --subwords "$subwords"
fi

pack_data av_hubert_pretraining "$data" "modalities=$recorded"

if in_stage 2 "cluster labels"; then
    write_labels 1
fi

for ((round = 1; round <= rounds; round++)); do
    in_stage 3 "pre-training, round $round of $rounds" || break
    preset=$size folder=$work/$(numbered pretrain "$round")
    settings=("task.labels=[$(numbered km "$round")]" "task.modalities=[$recorded]")
    settings+=("task.label_rate=$((round == 1 ? 100 : 25))" ${noisy[@]+"${noisy[@]}"})
    ((round == rounds)) || preset=${size/large/base}
    train "av_hubert_$preset" "$data" "$folder" "${settings[@]}"
    ((round == rounds)) || write_labels $((round + 1)) \
        --checkpoint "$folder/checkpoint_last.pt" --layer "$(nth "$layers" "$round")"
done

if in_stage 4 "fine-tuning"; then
    settings=("task.modalities=[$modalities]" "model.w2v_path=$(quoted "$encoder")")
    [[ $head == ctc ]] || settings+=("task.tokenizer_bpe_model=$(quoted "$texts/tokenizer.model")")
    train "av_hubert_${head}_$size" "$texts" "$recogniser" "${settings[@]}" ${noisy[@]+"${noisy[@]}"}
fi

if in_stage 5 "decoding"; then
    [[ -e $texts/test.tsv ]] && settings=(--split test) || settings=(--split valid)
    [[ -z $noise || $modalities == video ]] || settings+=("--snrs=$snrs" "noise_wav=$noise")
    settings+=(${lm:+"--lm=$lm"} ${lm_order:+"--lm-order=$lm_order"})
    settings+=(${lm_weight:+"--lm-weight=$lm_weight"} ${word_score:+"--word-score=$word_score"})
    [[ $mirror == no ]] || settings+=(--mirror)
    # The last checkpoint, because the best one was picked on the validation clips.
    job fairseq-speech infer av_hubert_pretraining "$texts" "${settings[@]}" \
        --checkpoint "$recogniser/checkpoint_last.pt" --out "$recogniser/decoded"
fi
