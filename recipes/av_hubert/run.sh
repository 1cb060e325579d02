#!/usr/bin/env bash
# usage: recipes/av_hubert/run.sh CORPUS WORK [options] [KEY=VALUE ...]
#
# Pre-trains, fine-tunes and scores AV-HuBERT. CORPUS holds video/ID.mp4 (mouth crops), audio/ID.wav
# and transcripts.tsv (columns id and text). Everything is written under WORK.
#
# Stages: 1 manifests, 2 cluster labels, 3 pre-training, 4 fine-tuning, 5 decoding.
# Overrides reach both 3 and 4; run a stage alone to give it one of its own.
#
#   --size tiny|base|large      the presets to use (tiny)
#   --head ctc|seq2seq          the recogniser (ctc)
#   --modalities LIST           for fine-tuning and decoding: audio, video or audio,video (all there are)
#   --speakers LIST             keep only these, by the column speaker (all)
#   --valid-every N             hold out every Nth clip (8)
#   --clusters N                pre-training classes (100)
#   --subwords N                SentencePiece pieces, at most, for seq2seq (1000)

# shellcheck source=recipes/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

size=tiny head=ctc modalities='' speakers='' valid_every=8 clusters=100 subwords=1000
options=(size head modalities speakers valid_every clusters subwords)
parse_arguments 2 "$@"
require_choice size tiny base large
require_choice head ctc seq2seq

corpus=${positional[0]} work=${positional[1]}
[[ -d $corpus/video ]] && recorded=audio,video || recorded=audio
modalities=${modalities:-$recorded}
require_choice modalities audio video audio,video
data=$work/data
# dict.wrd.txt lists either words or pieces, so seq2seq has a folder of its own.
[[ $head == ctc ]] && texts=$data || texts=$work/data_subwords
recogniser=$work/${head}_${modalities/,/_}

if in_stage 1 "manifests"; then
    selection=(--speakers "$speakers" --valid-every "$valid_every")
    fairseq-speech prepare av_hubert_pretraining manifests "$corpus" --out "$data" "${selection[@]}"
    [[ $head == ctc ]] || fairseq-speech prepare av_hubert_pretraining manifests "$corpus" \
        --out "$texts" "${selection[@]}" --subwords "$subwords"
fi

if in_stage 2 "cluster labels"; then
    fairseq-speech prepare av_hubert_pretraining clusters "$data" --clusters "$clusters"
fi

if in_stage 3 "pre-training"; then
    train "av_hubert_$size" "$data" "$work/pretrain" task.label_rate=100 "task.modalities=[$recorded]"
fi

if in_stage 4 "fine-tuning"; then
    settings=("task.modalities=[$modalities]")
    settings+=("model.w2v_path=$(quoted "$work/pretrain/checkpoint_last.pt")")
    [[ $head == ctc ]] || settings+=("task.tokenizer_bpe_model=$(quoted "$texts/tokenizer.model")")
    train "av_hubert_${head}_$size" "$texts" "$recogniser" "${settings[@]}"
fi

if in_stage 5 "decoding"; then
    # The last checkpoint, because the best one was picked on these same clips.
    fairseq-speech infer av_hubert_pretraining "$texts" --split valid \
        --checkpoint "$recogniser/checkpoint_last.pt" --out "$recogniser/decoded"
fi
