#!/usr/bin/env bash
# Trains on several GPU nodes, and goes back into the queue until the run is done.
# Options given to sbatch replace the ones below.
#
#SBATCH --job-name=fewshot
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# This signal goes to the tasks, which save. It must not go to srun, which would kill them.
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

usage="sbatch [OPTIONS] launch/slurm.sh COMMAND...   or   launch/slurm.sh --dry-run COMMAND..."
readonly SAVED=143 # How a run exits after SIGTERM.

fail() {
  echo "Error: $1" >&2
  exit 1
}

dry_run=false
if [[ ${1-} == --dry-run ]]; then
  dry_run=true
  shift
fi
[[ $# -gt 0 && $1 != -* ]] || fail "give a command. Usage: $usage"

# The first task to exit after a save must not end the others, whatever the cluster's defaults.
step=(srun --kill-on-bad-exit=0 --wait=300)
# JAX takes the GPU whose number is the task's on its node, and NCCL reaches the others directly.
# So each task must see them all, and --gpus-per-task would show it only its own.
step+=(--gpu-bind=none)
# From 22.05 to 23.02, srun does not inherit this from the job.
if [[ -n ${SLURM_CPUS_PER_TASK-} ]]; then step+=("--cpus-per-task=$SLURM_CPUS_PER_TASK"); fi
step+=("$@" --distributed)

if $dry_run; then
  printf '%q ' "${step[@]}"
  echo
  exit
fi

[[ -n ${SLURM_JOB_ID-} ]] || fail "this is a batch script. Usage: $usage"
gpus=${SLURM_GPUS_ON_NODE-} tasks=${SLURM_NTASKS_PER_NODE-}
if [[ -n $gpus && -n $tasks && $gpus != "$tasks" ]]; then
  fail "JAX gives each task one GPU, and a node has $gpus GPUs for $tasks tasks. Set --ntasks-per-node=$gpus."
fi
limit=${FEWSHOT_RESTARTS:-100}
[[ $limit =~ ^(0|[1-9][0-9]*)$ ]] || fail "FEWSHOT_RESTARTS is '$limit'. It must be a whole number."

# srun returns one status, and prefers that of a task which JAX aborted for having lost its peers.
# So this passes srun's errors on, and prints each status that it says a task chose for itself.
own_statuses() {
  local line pattern='srun: error: .*: Exited with exit code ([0-9]+)$'
  while IFS= read -r line || [[ -n $line ]]; do
    printf '%s\n' "$line" >&2
    if [[ $line =~ $pattern ]]; then echo "${BASH_REMATCH[1]}"; fi
  done
}

status=0
{ own=$("${step[@]}" 2>&1 >&3 | own_statuses) || status=$?; } 3>&1
# A save comes first. Otherwise the lowest is the cause: a user's error is 1.
for code in $own; do
  if ((status && (code == SAVED || (status != SAVED && code < status)))); then status=$code; fi
done
((status == SAVED)) || exit "$status"

# A time limit too short for any progress would otherwise repeat for ever.
((${SLURM_RESTART_COUNT:-0} < limit)) || fail "gave up after $limit restarts. Submit it again to resume."
echo "The run was stopped. Requeueing job $SLURM_JOB_ID." >&2
scontrol requeue "$SLURM_JOB_ID"
