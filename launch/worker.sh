#!/usr/bin/env bash
# What launch.tpu runs on each worker of a slice. The job outlives the SSH connection.
# A command is sent again when its connection drops, so each of these is safe to repeat.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .job

# The job holds this lock. Unlike a process id, it cannot be left over from before a reboot.
running() { ! flock --nonblock --shared .job/lock true; }

activate() { export PATH="$PWD/.venv/bin:$PATH" PYTHONUNBUFFERED=1; }

# install SETUP. uv brings its own Python, as the image's may be too old.
install() {
  [[ -x .tools/bin/uv ]] || python3 -m pip install --quiet --target .tools uv
  .tools/bin/uv sync --quiet --locked --no-dev --extra tpu --python 3.12
  activate
  bash -e -o pipefail -c "$1"
}

# storage PATH. Says whether files there would outlive this machine, which has only its boot disk:
# any other disk or server was attached by the user.
storage() {
  local path=$1 type source boot
  # With its links followed, the nearest folder that exists is where the rest would be made.
  path=$(realpath --canonicalize-missing -- "$path")
  while [[ ! -e $path ]]; do path=$(dirname "$path"); done
  read -r type source < <(df --output=fstype,source "$path" | tail -n 1)
  read -r _ boot < <(df --output=fstype,source / | tail -n 1)
  if [[ $source != "$boot" && $source != /dev/loop* && ! $type =~ ^(.*tmpfs|ramfs|overlay)$ ]]; then
    echo "job: mounted"
  elif [[ -d $1 && -n $(ls -A "$1") ]]; then
    echo "job: local files"
  else
    echo "job: local"
  fi
}

# start ATTEMPT DIGEST COMMAND...
start() {
  if [[ -e .job/attempt && $(<.job/attempt) == "$1" ]]; then return; fi
  exec 9>.job/lock
  flock --wait 5 9 || {
    echo "Error: a job is already running on $HOSTNAME." >&2
    return 1
  }
  rm -f .job/{pid,exit,stopped}
  echo "$1" >.job/attempt
  echo "$2" >.job/digest
  activate
  setsid bash launch/worker.sh record "${@:3}" >.job/log 2>&1 </dev/null &
}

record() {
  local status=0
  "$@" &
  echo $! >.job/pid
  wait $! || status=$?
  echo "$status" >.job/exit
}

status() {
  if running; then
    echo "job: running $(<.job/digest)"
  elif [[ -e .job/stopped ]]; then
    echo "job: stopped"
  elif [[ -s .job/exit ]]; then
    echo "job: exited $(<.job/exit)"
  else
    echo "job: none"
  fi
}

# Prints the log until the job ends. Its progress bar is one long line, so this counts bytes.
follow() {
  [[ -e .job/log ]] || return 0
  flock --shared .job/lock true &
  tail --bytes=20000 --follow --sleep-interval=0.2 --pid=$! .job/log
  wait
}

# Returns once the job has saved and ended.
stop() {
  running || return 0
  touch .job/stopped
  while running && [[ ! -s .job/pid ]]; do sleep 0.1; done
  # Another worker's stop may have ended it already.
  kill -TERM "$(<.job/pid)" 2>/dev/null || true
  flock --shared .job/lock true
}

"$@"
