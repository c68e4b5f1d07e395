# Runs one job's tasks in waves. $1 holds the settings and a line `t INDEX GPU FOLDER NAME=VALUE... -- COMMAND...`
# for each task, every word quoted. The report has a letter for each task: S succeeded, F failed, K killed, . not run.
# Names start with _d_, so that they cannot clash with a task's variables.

# Sets _d_was to the next task's letter from earlier executions. It is S only if every rank reported S.
_d_read_earlier() {
  _d_was=S _d_next=
  for _d_word in $_d_rest; do
    case $_d_word in S*) ;; F*) _d_was=F ;; *) [ $_d_was = F ] || _d_was=. ;; esac
    _d_next="$_d_next ${_d_word#?}."
  done
  _d_rest=$_d_next
}

_d_report() { printf %s "$_d_done" 1<>"$DISPATCH_REPORT"; }

# Sets _d_now to a file's first word. A signal can cut read short.
_d_read() { while _d_signalled= _d_now=; read -r _d_now _d_word <"$1"; [ -n "$_d_signalled" ]; do :; done 2>/dev/null; }

# Each line break becomes a tab, which JSON also allows only between values.
_d_read_result() {
  _d_text= _d_size=$(wc -c <"$_d_file")
  [ $((_d_size += 0)) -gt 2053 ] || [ $_d_size -gt $_d_room ] ||
    while IFS= read -r _d_line || { _d_text=$_d_text$_d_line; false; }; do _d_text="$_d_text$_d_line	"; done <"$_d_file"
}

# Prints a line with the task's letter, its time, the size of its result and the result. The log may go with the pod
# before it is read, so the line of a result goes into the report too, while that is under the kubelet's 4 KiB.
_d_tell() {
  _d_file=$_d_results/$1 _d_size=0 _d_text=
  _d_read "$_d_file.took"
  if [ -f "$_d_file" ] && [ -s "$_d_file" ]; then
    while _d_signalled=; _d_read_result; [ -n "$_d_signalled" ]; do :; done
    [ $_d_size -le 2053 ] || rm -f "$_d_file"
    [ -z "$_d_text" ] || _d_room=$((_d_room - _d_size))
    [ -n "$_d_free" ] || { printf '\n+\n' >>"$DISPATCH_REPORT"; _d_free=$((4090 - _d_count)); }
  fi
  _d_line="--- result $DISPATCH_ATTEMPT $1 $2 ${_d_now:--} $_d_size"
  printf '%s %s ;\n' "$_d_line" "$_d_text"
  _d_size=$((${#_d_line} + 4 + (${#_d_text} ? _d_size : 0)))
  [ "${_d_free:-0}" -lt $_d_size ] || { printf '%s %s ;\n' "$_d_line" "$_d_text" >>"$DISPATCH_REPORT"; _d_free=$((_d_free - _d_size)); }
}

# In hundredths of a second. The 1 keeps 08 from being read as octal.
_d_clock() {
  _d_read /proc/uptime
  case $_d_now in [1-9]*.??) _d_now=$((${_d_now%.*} * 100 + 1${_d_now#*.})) ;; *) _d_now=0 ;; esac
}

# While a child is being started its pid is not known, so the caller sets _d_hold and then calls _d_release.
_d_forward() {
  _d_signalled=1 _d_held="$_d_held $1"
  [ -n "$_d_hold" ] || _d_release
}

# Sends each held signal once. One that comes meanwhile is held for the next round.
_d_release() {
  while _d_hold=; [ -n "$_d_held" ]; do
    _d_hold=1 _d_taken=$_d_held _d_held=
    for _d_sig in $_d_taken; do
      # USR1 and USR2 go to the task's first process only: they would kill workers that do not expect them.
      case $_d_sig in USR* | URG | [0-9]*) _d_all= ;; *) _d_all=$_d_group ;; esac
      for _d_to in $_d_children; do
        while [ /proc/$_d_to/fd/$_d_fd -ef /proc/self/fd/$_d_fd ]; do :; done
        # Given --, BusyBox's kill sends the signal and then fails.
        kill -$_d_sig $_d_all$_d_to || kill -$_d_sig $_d_to
      done 2>/dev/null
    done
  done
}

# A newly forked shell loses a signal, or dies of it. So each of our shells keeps a file of its own open on _d_fd, and
# _d_release waits until the child has replaced or closed the one that it inherited.
_d_ready() { eval "command exec $_d_fd</proc/self/stat"; }

_d_trap_signals() {
  _d_children= _d_held=
  for _d_name in TERM INT HUP; do trap "_d_stopping=1; _d_forward $_d_name" $_d_name; done
  for _d_name in USR1 USR2; do trap "_d_forward $_d_name" $_d_name; done
  # Slurm's warning can be any signal. It travels between our own shells as URG, since they cannot all trap INT or ALRM.
  case ${DISPATCH_WARNING:-15} in 9 | 15) ;; *) trap '_d_forward ${_d_warning:-URG}' URG "$DISPATCH_WARNING" ;; esac
}

# On Slurm this file exists once the job has been warned of its time limit, or has asked in vain to be requeued.
_d_stop_if_unfinished() { [ ! -s "${DISPATCH_UNFINISHED-}" ] || _d_stopping=1; }

# If a signal comes as a child ends, bash may lose its status, list it as running and wait for ever. It then counts as
# ended by a signal.
_d_await() {
  while
    _d_code=143
    [ -z "$_d_taken" ] || kill -0 $1 || for _d_word in $(jobs -rp); do [ $_d_word != $1 ] || return; done
    _d_signalled=; wait $1; _d_code=$?; [ -n "$_d_signalled" ] && [ $_d_code -gt 128 ]
  do :; done 2>/dev/null
}

_d_exec() {
  # INT and QUIT are ignored until the end of this function.
  case ${DISPATCH_WARNING-} in 2 | 3) ;; *) eval "$_d_close" ;; esac
  export DISPATCH_TASK_INDEX="$1"
  [ -z "$_d_results" ] || export DISPATCH_RESULT="$_d_results/$1"
  if [ "$2" != - ]; then
    _d_gpu=$2 _d_at=0 IFS=,
    for _d_word in ${CUDA_VISIBLE_DEVICES-}; do [ $_d_at != "$2" ] || _d_gpu=$_d_word; _d_at=$((_d_at + 1)); done
    unset IFS
    export CUDA_VISIBLE_DEVICES="$_d_gpu"
    # The job's default is a process for each of the node's GPUs. Any other value is the user's.
    [ "${PET_NPROC_PER_NODE-}" != "${_d_default_processes:-none}" ] || export PET_NPROC_PER_NODE=1
  fi
  if [ -n "${DISPATCH_CHECKPOINT_DIR-}" ]; then
    case $DISPATCH_CHECKPOINT_MODE in
      shared) DISPATCH_CHECKPOINT_DIR=$DISPATCH_CHECKPOINT_DIR/task-$1 ;;
      *) DISPATCH_CHECKPOINT_DIR=${DISPATCH_CHECKPOINT_DIR%/exec/*}/task-$1/exec/$DISPATCH_ATTEMPT ;;
    esac
    [ -z "${DISPATCH_CHECKPOINT_URL-}" ] || DISPATCH_CHECKPOINT_URL=$DISPATCH_CHECKPOINT_URL/task-$1
    [ "$_d_left" = "$_d_retries" ] || export DISPATCH_CHECKPOINT_RERUN=1
    mkdir -p "$DISPATCH_CHECKPOINT_DIR" || exit
  fi
  case $3 in '') ;; /*) cd "$3" || exit ;; *) cd "./$3" || exit ;; esac
  shift 3
  while [ "$1" != -- ]; do export "$1"; shift; done
  shift
  # The framework's hook has to stay first, even if the task has a PYTHONPATH of its own.
  [ -z "${DISPATCH_CHECKPOINT_FRAMEWORK-}" ] || case ${PYTHONPATH-}: in
    "$DISPATCH_HELPERS/inject:"*) ;;
    *) export PYTHONPATH="$DISPATCH_HELPERS/inject${PYTHONPATH:+:$PYTHONPATH}" ;;
  esac
  unset DISPATCH_REPORT DISPATCH_REPORTED
  # One task of a wave cannot say that the others have finished.
  [ $_d_wave = 1 ] || unset DISPATCH_UNFINISHED
  # A background command starts with INT and QUIT ignored. BusyBox would run its own env, which cannot undo that.
  case ${DISPATCH_WARNING-} in
    2 | 3)
      trap - INT QUIT
      if /usr/bin/env --default-signal=INT true 2>/dev/null
      then set -- /usr/bin/env --default-signal=INT,QUIT /bin/sh -c "$_d_close"'; exec "$@"' sh "$@"
      else eval "$_d_close"; fi ;;
  esac
  exec ${_d_setsid:+"$_d_setsid"} "$@"
}

# Signals our parent with ALRM at the time limit, and again when the task has had ten seconds to stop.
# It is stopped with VTALRM, which its parent does not trap: a newly forked shell loses signals that its parent traps.
_d_watchdog() {
  trap 'kill -s KILL $! 2>/dev/null; exit' VTALRM
  for _d_wait in "$_d_limit" 10; do
    # A second at a time, because one long sleep would also count the time for which the job is suspended.
    while [ $((_d_wait -= 1)) -ge 0 ]; do sleep 1 & wait $! || exit; done
    kill -s ALRM "$_d_self"
  done
}

_d_run() {
  # Each task leads a process group where there is setsid, so that a signal reaches all that it started.
  _d_group=${_d_setsid:+-} _d_left=$_d_retries _d_warning=${DISPATCH_WARNING-}
  read -r _d_self _d_word </proc/self/stat
  _d_trap_signals
  trap '_d_forward ${_d_timed_out:-TERM}; _d_timed_out=KILL' ALRM
  _d_ready
  [ $_d_wave = 1 ] || echo "pid $_d_self"
  while :; do
    echo "--- task $1 started"
    _d_timed_out= _d_timer=
    # An earlier try may have left a result, and an earlier task may have emptied /tmp.
    [ -d "${_d_results:-.}" ] || mkdir -m 700 "$_d_results"
    [ ! -e "${_d_results:-/dev/null}/$1" ] || rm -rf "$_d_results/$1"
    _d_clock
    _d_began=$_d_now
    _d_exec "$@" 2>&1 &
    _d_children=$!
    _d_release
    [ -z "$_d_limit" ] || { _d_watchdog >/dev/null 2>&1 & _d_timer=$!; }
    _d_await "$_d_children"
    _d_clock
    [ -z "$_d_results" ] || { echo $((_d_now - _d_began)) >"$_d_results/$1.took"; } 2>/dev/null
    [ -z "$_d_timer" ] || { kill -s VTALRM "$_d_timer"; wait "$_d_timer"; } 2>/dev/null
    # From here a signal is for the next try, if there is one.
    _d_hold=1
    # bash also gives 127 for a task whose status it dropped when a signal came.
    [ $_d_code != 0 ] && [ $_d_code -lt 127 ] || _d_stop_if_unfinished
    # A task that saves its state on TERM and exits 0 has not finished.
    if [ -n "$_d_stopping" ]; then _d_result=3 _d_words="was interrupted"
    elif [ -n "$_d_timed_out" ]; then _d_result=1 _d_words="failed at its time limit"
    elif [ $_d_code = 0 ]; then _d_result=0 _d_words=succeeded
    elif [ $_d_code = 137 ]; then _d_result=2 _d_words="was killed"
    else _d_result=1 _d_words="failed with code $_d_code"; fi
    echo "--- task $1 $_d_words"
    case $_d_result:$((_d_left -= 1)) in [03]:* | *:-1) break ;; esac
  done
  [ $_d_wave = 1 ] || echo "$_d_end$_d_result"
  exit $_d_result
}

# In a wave of several, each line gets its task's index. The first line read is the pid to signal; the last, the result.
_d_prefix_lines() {
  _d_trap_signals
  until read -r _d_line; do [ -n "$_d_signalled" ] || exit 3; _d_signalled=; done
  # A signal can make read drop the start of a line, and part of a pid would name another process. So require the prefix.
  case $_d_line in 'pid '*) _d_children=${_d_line#pid } ;; esac
  _d_ready
  _d_release
  _d_line=
  while :; do
    _d_signalled= _d_part=
    IFS= read -r _d_part || { [ -n "$_d_signalled" ] || exit 2; _d_line=$_d_line$_d_part; continue; }
    _d_line=$_d_line$_d_part
    case $_d_line in "$_d_end"?) exit "${_d_line#"$_d_end"}" ;; esac
    printf '[%s] %s\n' "$1" "$_d_line"
    _d_line=
  done
}

_d_collect() {
  for _d_slot in $_d_slots; do
    case $_d_slot in
      [0-9]*)
        _d_await "${_d_slot%:*}"
        _d_index=${_d_slot#*:}
        case $_d_code in 0) _d_slot=S ;; 1) _d_slot=F ;; 2 | 137) _d_slot=K ;; *) _d_slot=. ;; esac
        # Before the letter, so that no success is on record without its result.
        [ $_d_slot = . ] || [ -z "$_d_results" ] || _d_tell $_d_index $_d_slot ;;
    esac
    _d_done=$_d_done$_d_slot
    _d_report
  done
  _d_slots= _d_children=
}

_d_task() {
  _d_position=$((_d_position + 1))
  [ -z "$_d_element" ] || [ "$_d_element" = $((_d_position - 1)) ] || return 0
  _d_read_earlier
  if [ -n "$_d_report_only" ]; then _d_done=$_d_done$_d_was; return; fi
  # Before the checks, so that a signal either keeps the task from starting or reaches it. The children inherit this.
  _d_hold=1
  _d_stop_if_unfinished
  if [ $_d_was != . ] || [ -n "$_d_stopping" ]; then
    _d_slots="$_d_slots $_d_was"
  else
    if [ $_d_wave = 1 ]; then _d_run "$@" &
    # If bash runs a trap between the two forks of a pipeline, it waits for the first. So a shell without traps forks.
    elif shopt -s lastpipe 2>/dev/null; then { _d_run "$@" | _d_prefix_lines "$1"; } &
    else _d_run "$@" | _d_prefix_lines "$1" & fi
    _d_children="$_d_children $!" _d_slots="$_d_slots $!:$1"
  fi
  _d_release
  [ $((_d_position % _d_wave)) != 0 ] || _d_collect
}

# Runs twice. The first time it only copies earlier executions' results into the report, so that a crash cannot lose them.
_d_visit_tasks() {
  _d_report_only=$1 _d_position=0 _d_done= _d_rest=${DISPATCH_REPORTED:--}
  if [ -n "$_d_element" ]; then
    _d_at=0 _d_next=-
    for _d_word in $_d_rest; do [ $_d_at != "$_d_element" ] || _d_next=$_d_word; _d_at=$((_d_at + 1)); done
    _d_rest=$_d_next
  fi
  _d_tasks
  _d_collect
  _d_report
}

# Only the end of a log is read for errors. So after a log of more than 48 KiB, this repeats the end of each task that
# failed: 500 lines or 16 KiB, and 512 KiB in all. Interrupted tasks follow, so that the log ends with what ran last.
# After more than 1 MiB the results are repeated first, since the kubelet may have rotated them out.
_d_repeat() {
  # fold bounds the memory that a line takes. It may cut a marker in two, so `both` has the end of the piece before.
  fold -bw 4000 | awk -v wave=$_d_wave '
    { size += length($0) + 1; both = cut $0; cut = substr($0, 3950); line = $0 }
    /^--- result .* ;$/ { results[++told] = $0; next }
    wave != 1 { if (sub(/^\[[0-9]+\] /, "", line)) task = substr($1, 2) + 0 }
    index(both, "--- task") && match(both, /--- task [0-9]+ (started|succeeded|was [a-z]+|failed [a-z0-9 ]+)$/) {
      split(marker = substr(both, RSTART + 4), word)
      if (wave == 1) if (!(task in n)) task = word[2] + 0
      if (task == word[2]) {
        text = "| " substr(line, 1, length(line) - RLENGTH) "\n"
        for (at = n[task]; (key = task " " at % 500) in ring; at--) {
          if (length(text) < 16384) text = "| " ring[key] "\n" text
          delete ring[key]
        }
        used -= length(kept[task]); delete kept[task]; delete n[task]
        if (marker ~ /started/) n[task] = 0
        else if (marker ~ (used < 524288 ? "failed|was" : "interrupted"))
          used += length(kept[order[++count] = task] = "--- repeated: " marker "\n" text)
        next
      }
    }
    task in n { ring[task " " (++n[task] % 500)] = line }
    END {
      for (task in kept) if (kept[task] ~ /^[^|]*(failed|killed)/) failed = size > 49152
      if (size > 1048576 && told) for (failed = 1; j++ != told;) print results[j]
      while (failed && i++ != count) { printf "%s", kept[order[i]]; delete kept[order[i]] }
      exit failed
    }' ||
    # A container runtime may drop what it has not read when the container exits.
    sleep 1
}

# Sends a copy of all output to _d_repeat. Without tee, pipes or a writable folder, the tasks run without that.
_d_copy() {
  [ $_d_position = 1 ] || [ -n "$_d_element" ] || [ -t 1 ] || ! : | tee && return
  _d_dir=$(mktemp -d || mktemp -dp /dev/shm) && mkfifo "$_d_dir/1" "$_d_dir/2" || return
  # Slurm signals every process, and these must outlast the tasks.
  set -- TERM INT HUP USR1 USR2 PIPE $DISPATCH_WARNING
  { trap '' $*; exec tee "$_d_dir/2" <"$_d_dir/1"; } &
  _d_tee=$!
  { trap '' $*; exec <"$_d_dir/2"; rm -r "$_d_dir"; LC_ALL=C _d_repeat; } &
  _d_last=$!
  exec >"$_d_dir/1"
}

# A process that a task left behind may hold the pipe open for ever, so tee gets five seconds.
_d_flush() {
  exec >/dev/null
  for _d_wait in .01 .04 .2 .75 1 1 1 1; do kill -0 $_d_tee || break; sleep $_d_wait; done
  ! kill -0 $_d_tee || kill -9 $_d_tee
  _d_await $_d_last
}

set -f
eval "$1"
_d_setsid=$(command -v setsid) _d_end="--- end of a task of $DISPATCH_ATTEMPT: "
_d_stopping= _d_hold= _d_slots= _d_group= _d_warning= _d_tee=
_d_trap_signals
# The job's setup may have opened some for the tasks.
for _d_fd in 9 8 7 6 5 4 3; do [ -e /proc/self/fd/$_d_fd ] || break; done
_d_close="exec $_d_fd<&-"
_d_ready
_d_visit_tasks first
_d_count=${#_d_done} _d_free=
_d_room=$((_d_count * ${_d_share:-2053}))
[ $_d_room -lt 921600 ] || _d_room=921600
_d_results=$({ mktemp -d || mktemp -dp /dev/shm; } 2>/dev/null)
case $_d_results in '' | /*) ;; *) _d_results=$PWD/$_d_results ;; esac
_d_copy 2>/dev/null
_d_visit_tasks ''
[ -z "$_d_results" ] || rm -rf "$_d_results"
[ -z "$_d_tee" ] || _d_flush 2>/dev/null
[ -z "$_d_stopping" ] || exit 143
