# shellcheck shell=bash
# Shared by the recipes. A recipe's leading comment is its --help. It gives its options their
# defaults, lists them in `options`, and calls parse_arguments.
set -euo pipefail

stage=1
stop_stage=99
options=()
positional=()
overrides=()
user_dir=

# In a checkout the commands work without activating .venv.
if ! command -v fairseq-speech >/dev/null; then
    PATH="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv/bin:$PATH"
fi

usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    cat <<'TEXT'

  --stage N, --stop-stage N   the first and the last stage to run
  KEY=VALUE                   a hydra override for training, such as optimization.max_update=100

Running a recipe again resumes its training from the last checkpoint.
TEXT
}

misuse() {
    printf '%s: %s (see --help)\n' "$0" "$1" >&2
    exit 2
}

# parse_arguments COUNT "$@": fills `positional` (COUNT of them), `overrides` and the options.
parse_arguments() {
    local _count=$1 _name  # named so as to hide no option
    shift
    while (($#)); do
        case $1 in
        -h | --help) usage && exit 0 ;;
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --*)
            _name=${1#--} && _name=${_name//-/_}
            [[ " stage stop_stage ${options[*]-} " == *" $_name "* ]] || misuse "unknown option $1"
            (($# > 1)) || misuse "$1 needs a value"
            printf -v "$_name" %s "$2"
            shift
            ;;
        *)
            if ((${#positional[@]} < _count)); then
                positional+=("$1")
            elif [[ $1 == *=* ]]; then
                overrides+=("$1")
            else
                misuse "expected KEY=VALUE, found $1"
            fi
            ;;
        esac
        shift
    done
    ((${#positional[@]} == _count)) || misuse "expected $_count paths, found ${#positional[@]}"
    [[ $stage =~ ^[0-9]+$ && $stop_stage =~ ^[0-9]+$ ]] || misuse "stages are whole numbers"
}

# require_choice OPTION CHOICE...
require_choice() {
    [[ " ${*:2} " == *" ${!1} "* ]] || misuse "--${1//_/-} must be one of: ${*:2}"
}

# in_stage N TITLE: true, with a heading, if stage N is to run.
in_stage() {
    ((10#$stage <= $1 && $1 <= 10#$stop_stage)) || return 1
    printf '\n== %s stage %s: %s\n' "$(date '+%F %T')" "$1" "$2"
}

# quoted TEXT: as a hydra value that stays text, whatever it holds.
quoted() {
    local escaped_quote="\\'"
    printf "'%s'" "${1//\'/$escaped_quote}"
}

# train PRESET DATA SAVE_DIR [OVERRIDE...]: the user's overrides come last, so they win.
train() {
    user_dir=${user_dir:-$(fairseq-speech user-dir)}
    mkdir -p "$3"
    if ! fairseq-hydra-train --config-dir "$user_dir/conf" --config-name "$1" \
        "common.user_dir=$(quoted "$user_dir")" "task.data=$(quoted "$2")" \
        "checkpoint.save_dir=$(quoted "$3")" "${@:4}" ${overrides[@]+"${overrides[@]}"} 2>&1 |
        tee -a "$3/train.log" | grep --line-buffered -E '"(valid_)?loss"|done training|WARNING'; then
        tail -n 12 "$3/train.log" >&2
        printf '%s: training failed; the whole log is %s\n' "$0" "$3/train.log" >&2
        exit 1
    fi
}
