# shellcheck shell=bash disable=SC2154
# Part of lib.sh: the work of a recipe that spreads over processes, machines and SLURM jobs.
#
# A recipe that submits a job ends, and the job runs the recipe again from the same stage. The
# variable RECIPE_DONE tells it which job arrays lie behind it.

# fan_out NAME COMMAND...: runs the job COMMAND --shard I/N for each I, here or as a job array.
fan_out() {
    local words=("${@:2}" ${overwrite_flag:+"$overwrite_flag"}) parts=() part shard failed=0
    if [[ " ${RECIPE_DONE-} " == *" $1 "* ]]; then
        "${words[@]}"  # no work is left, unless the parts could not see each other's files in time
        return
    elif [[ -n $sbatch ]]; then
        part=$(submit "$1" "$sbatch" "$(printf '%q ' "${words[@]}") --shard \$SLURM_ARRAY_TASK_ID/$shards" \
            "--array=1-$shards" "--output=$(log_folder)/$1-%A_%a.log")
        export RECIPE_DONE="${RECIPE_DONE-} $1"
        continue_in_job "after-$1" "$sbatch" "--dependency=afterok:$part" --kill-on-invalid-dep=yes
    elif ((shards == 1)); then
        "${words[@]}"  # in the foreground, where Ctrl-C reaches it
        return
    fi
    for ((shard = 1; shard <= shards; shard++)); do
        "${words[@]}" --shard "$shard/$shards" &
        parts+=($!)
    done
    trap 'kill "${parts[@]}" 2>/dev/null; exit 130' INT TERM
    for part in "${parts[@]}"; do
        wait "$part" || failed=$?
    done
    trap - INT TERM
    ((failed == 0)) || exit "$failed"
}

# move_to_training_job: returns only in the job that --sbatch-training asks for, if it does.
move_to_training_job() {
    [[ -z $sbatch_training || ${RECIPE_JOB-} == training ]] ||
        continue_in_job training "$sbatch_training" "--nodes=$nodes" --ntasks-per-node=1 --requeue
}

# continue_in_job NAME OPTIONS [OPTION...]
continue_in_job() {
    local again
    again=$(printf '%q ' "$BASH" "$0" "${arguments[@]}" --stage "$current_stage")
    submit "$1" "$2" "$again" "${@:3}" "--output=$(log_folder)/$1-%j.log" >/dev/null
    exit 0
}

# submit NAME OPTIONS SCRIPT [OPTION...]: prints the job's id. The user's OPTIONS win over ours.
submit() {
    local theirs job
    read -ra theirs <<<"$2"
    mkdir -p "$work/slurm"
    job=$(
        # Or the new job would inherit this job's numbers of tasks and CPUs, and its memory.
        for name in "${!SLURM_@}"; do
            [[ $name == SLURM_CONF* || $name == SLURM_CLUSTERS ]] || unset "$name"
        done
        printf '#!%s\n%s\n' "$BASH" "$3" | RECIPE_JOB=$1 command sbatch --parsable --export=ALL \
            "--job-name=$1" --open-mode=append "${@:4}" ${theirs[@]+"${theirs[@]}"}
    ) || exit 1
    printf 'submitted %s as job %s; its log is in %s\n' "$1" "${job%%;*}" "$work/slurm" >&2
    printf %s "${job%%;*}"
}

# log_folder: as a pattern of sbatch's, in which % is special.
log_folder() {
    printf %s "${work//%/%%}/slurm"
}

# launch COMMAND...: once, or as every rank that --processes and --nodes ask for.
launch() {
    # The ranks' errors join their output, apart from torchrun's report, which only says who ended.
    local ranks=(--nproc-per-node "$processes" --no-python bash -c 'exec "$@" 2>&1' rank "$@")
    local first address
    if [[ -z $processes ]]; then
        "$@"
    elif ((nodes == 1)); then
        torchrun --standalone --local-addr 127.0.0.1 "${ranks[@]}" 2>>"$work/torchrun.log" || {
            printf '%s: training failed; the launcher logs to %s\n' "$0" "$work/torchrun.log" >&2
            exit 1
        }
    else
        first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n "1,${nodes}p")
        # A node's name need not be a host name, but SLURM knows its address.
        address=$(scontrol show node "${first%%$'\n'*}" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
        # Some releases of SLURM do not hand sbatch's --cpus-per-task on to srun.
        [[ -z ${SLURM_CPUS_PER_TASK-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
        # Only a task's own shell knows its number. Jobs that share a machine get different ports.
        # shellcheck disable=SC2016
        srun --nodelist "${first//$'\n'/,}" --nodes "$nodes" --ntasks "$nodes" --ntasks-per-node 1 \
            --kill-on-bad-exit=1 bash -c 'exec torchrun --node-rank "$SLURM_PROCID" "$@"' torchrun \
            --nnodes "$nodes" --master-addr "${MASTER_ADDR:-$address}" \
            --master-port "${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}" "${ranks[@]}"
    fi
}
