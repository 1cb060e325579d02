# shellcheck shell=bash
# Shared by the recipes. A recipe's leading comment is its --help. It gives its options their
# defaults, lists them in `options`, and calls parse_arguments.
set -euo pipefail
# shellcheck source=recipes/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/jobs.sh"

stage=1
stop_stage=99
processes=
nodes=1
subsets=
allow_pipes=no
allow_test_in_train=no
overwrite=no
overwrite_flag=
resume=no
pack=no
shards=1
sbatch=
sbatch_training=
options=()
positional=()
overrides=()

# In a checkout the commands work without activating .venv.
if ! command -v fairseq-speech >/dev/null; then
    PATH="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv/bin:$PATH"
fi

usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    cat <<'TEXT'

  --stage N, --stop-stage N   the first and the last stage to run
  --subsets LIST              use only these parts of the corpus, such as trainval,test (all)
  --allow-pipes yes|no        run the shell commands in Kaldi's or lhotse's lists (no)
  --allow-test-in-train yes|no  train on recordings that look like a test set (no)
  --processes N|gpu           train under torchrun, with N processes on a machine or one for each GPU
  --nodes N                   and on N machines of the SLURM job that this runs in
  --pack yes|no               pack the data at the end of stage 1, and train from the pack (no)
  --shards N                  split the steps that allow it, such as packing, into N parts at once (1)
  --sbatch OPTIONS            submit those parts as SLURM job arrays, and what follows as jobs that wait
  --sbatch-training OPTIONS   submit training as a SLURM job, of --nodes machines
  --overwrite yes|no          replace files in WORK that you changed, or that have no record (no)
  --resume yes|no             go on from the checkpoints, although their data or settings changed (no)
  KEY=VALUE                   a hydra override for training, such as optimization.max_update=100

Running a recipe again does only what is unfinished, or what changed arguments or inputs affect.
TEXT
}

misuse() {
    printf '%s: %s (see --help)\n' "$0" "$1" >&2
    exit 2
}

# parse_arguments COUNT "$@": fills `positional` (COUNT paths, of which `work` is the last),
# `overrides`, the options, and `corpus_flags` for `prepare`.
parse_arguments() {
    local _count=$1 _name  # named so as to hide no option
    local _common="stage stop_stage subsets allow_pipes allow_test_in_train overwrite resume"
    _common+=" processes nodes pack shards sbatch sbatch_training"
    shift
    arguments=("$@")
    while (($#)); do
        case $1 in
        -h | --help) usage && exit 0 ;;
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --*)
            _name=${1#--} && _name=${_name//-/_}
            [[ " $_common ${options[*]-} " == *" $_name "* ]] ||
                misuse "unknown option $1"
            (($# > 1)) || misuse "$1 needs a value"
            printf -v "$_name" %s "$2"
            shift
            ;;
        *)
            if ((${#positional[@]} < _count)); then
                positional+=("$1")
            elif [[ $1 == *=* || $1 == \~* ]]; then
                overrides+=("$1")
            else
                misuse "expected KEY=VALUE, found $1"
            fi
            ;;
        esac
        shift
    done
    ((${#positional[@]} == _count)) || misuse "expected $_count paths, found ${#positional[@]}"
    work=${positional[_count - 1]}
    for _name in pack allow_pipes allow_test_in_train overwrite resume; do
        require_choice "$_name" yes no
    done
    corpus_flags=(--subsets "$subsets")
    [[ $allow_pipes == no ]] || corpus_flags+=(--allow-pipes)
    [[ $allow_test_in_train == no ]] || corpus_flags+=(--allow-test-in-train)
    [[ $overwrite == no ]] || overwrite_flag=--overwrite
    [[ $shards =~ ^[1-9][0-9]*$ ]] || misuse "--shards is a positive number"
    [[ -z $sbatch$sbatch_training ]] || type -P sbatch >/dev/null ||
        misuse "--sbatch and --sbatch-training need SLURM, and its command sbatch was not found"
    [[ $stage =~ ^[0-9]+$ && $stop_stage =~ ^[0-9]+$ ]] || misuse "stages are whole numbers"
    ((10#$stage <= 10#$stop_stage)) || misuse "--stage $stage comes after --stop-stage $stop_stage"
    [[ $processes =~ ^([1-9][0-9]*|gpu)?$ ]] || misuse "--processes is a positive number, or gpu"
    [[ $nodes =~ ^[1-9][0-9]*$ ]] || misuse "--nodes is a positive number"
    if ((nodes > 1)); then
        [[ -n $processes ]] || misuse "--nodes needs --processes, the number on each machine"
        [[ -n $sbatch_training ]] || ((nodes <= ${SLURM_JOB_NUM_NODES:-0})) ||
            misuse "--nodes $nodes needs a SLURM job of that size: see --sbatch-training"
    fi
}

# require_choice OPTION CHOICE...
require_choice() {
    [[ " ${*:2} " == *" ${!1} "* ]] || misuse "--${1//_/-} must be one of: ${*:2}"
}

# in_stage N TITLE: true, with a heading, if stage N is to run.
in_stage() {
    ((10#$stage <= $1 && $1 <= 10#$stop_stage)) || return 1
    current_stage=$1
    printf '\n== %s stage %s: %s\n' "$(date '+%F %T')" "$1" "$2"
}

# job COMMAND...: a command that writes files. It does only what is missing or out of date.
job() {
    "$@" ${overwrite_flag:+"$overwrite_flag"}
}

# score_conversions FOLDER: writes WORK/scores, with the recipe's --asr and --speaker-encoder.
score_conversions() {
    job fairseq-speech score "$1" --out "$work/scores" \
        --asr "${asr:-none}" --speaker-encoder "${speaker_encoder:-none}"
}

# quoted TEXT: as a hydra value that stays text, whatever it holds.
quoted() {
    local escaped_quote="\\'"
    printf "'%s'" "${1//\'/$escaped_quote}"
}

# pack_data TASK DATA [KEY=VALUE...]: with --pack yes, stage 1 ends by writing WORK/pack.
pack_data() {
    [[ $pack == yes ]] && in_stage 1 "pack" || return 0
    local keys=("${@:3}") override pattern="^\+*task\.([^=]+)=['\"]?(.*[^'\"])['\"]?$"
    for override in ${overrides[@]+"${overrides[@]}"}; do
        [[ ! $override =~ $pattern ]] || keys+=("${BASH_REMATCH[1]}=${BASH_REMATCH[2]}")
    done
    fan_out pack fairseq-speech pack "$1" "$2" ${keys[@]+"${keys[@]}"} --out "$work/pack"
}

# train PRESET DATA SAVE_DIR [OVERRIDE...]: the user's overrides come last, so they win.
train() {
    move_to_training_job
    mkdir -p "$work"
    local words=("$1" "$2" --out "$3")
    [[ $resume == no ]] || words+=(--resume)
    [[ $pack == no ]] || words+=("task.pack_dir=$(quoted "$work/pack")")
    job launch fairseq-speech train "${words[@]}" "${@:4}" ${overrides[@]+"${overrides[@]}"}
}
