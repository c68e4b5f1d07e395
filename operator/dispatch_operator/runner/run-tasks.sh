# Runs one job's tasks in waves. $1 holds the settings and a line `t INDEX GPU FOLDER NAME=VALUE... -- COMMAND...`
# for each task, every word quoted. The report has a letter for each task: S succeeded, F failed, K killed, . not run.
# Names start with _d_, so that none is a variable that a task was given.

# A task counts as done only if every rank did it.
_d_recall() {
  _d_was=S _d_next=
  for _d_word in $_d_rest; do
    case $_d_word in S*) ;; F*) _d_was=F ;; *) [ $_d_was = F ] || _d_was=. ;; esac
    _d_next="$_d_next ${_d_word#?}."
  done
  _d_rest=$_d_next
}

_d_report() { printf %s "$_d_done" 1<>"$DISPATCH_REPORT"; }

_d_pass_on() {
  _d_signalled=1
  # A user signal is for the task itself: it would kill the workers that do not expect it.
  case $1 in USR*) _d_all= ;; *) _d_all=$_d_group _d_stopping=1 ;; esac
  for _d_to in $_d_children; do kill -s "$1" -- "$_d_all$_d_to" 2>/dev/null || kill -s "$1" "$_d_to" 2>/dev/null; done
}

_d_listen() { for _d_name in TERM INT HUP USR1 USR2; do trap "_d_pass_on $_d_name" $_d_name; done; }

_d_await() {
  while _d_signalled=; wait "$1" 2>/dev/null; _d_code=$?; [ -n "$_d_signalled" ] && [ $_d_code -gt 128 ]; do :; done
}

_d_exec() {
  export DISPATCH_TASK_INDEX="$1"
  if [ "$2" != - ]; then
    _d_gpu=$2 _d_at=0 IFS=,
    for _d_word in ${CUDA_VISIBLE_DEVICES-}; do [ $_d_at != "$2" ] || _d_gpu=$_d_word; _d_at=$((_d_at + 1)); done
    unset IFS
    export CUDA_VISIBLE_DEVICES="$_d_gpu"
  fi
  if [ -n "${DISPATCH_CHECKPOINT_DIR-}" ]; then
    case $DISPATCH_CHECKPOINT_MODE in
      shared) DISPATCH_CHECKPOINT_DIR=$DISPATCH_CHECKPOINT_DIR/task-$1 ;;
      *) DISPATCH_CHECKPOINT_DIR=${DISPATCH_CHECKPOINT_DIR%/exec/*}/task-$1/exec/$DISPATCH_ATTEMPT ;;
    esac
    mkdir -p "$DISPATCH_CHECKPOINT_DIR" || exit
  fi
  case $3 in '') ;; /*) cd "$3" || exit ;; *) cd "./$3" || exit ;; esac
  shift 3
  while [ "$1" != -- ]; do export "$1"; shift; done
  shift
  unset DISPATCH_REPORT DISPATCH_REPORTED
  exec ${_d_setsid:+"$_d_setsid"} "$@"
}

# Signals our parent with ALRM at the time limit, and again when the task has had ten seconds to stop.
# It is ended by a signal that its parent does not trap: a shell that has only just forked loses those that it does.
_d_time() {
  trap 'kill -s KILL $! 2>/dev/null; exit' VTALRM
  for _d_wait in "$_d_limit" 10; do sleep "$_d_wait" & wait $! || exit; kill -s ALRM "$_d_self"; done
}

_d_run() {
  # Each task leads a process group where there is setsid, so that a signal reaches all that it started.
  _d_children= _d_group=${_d_setsid:+-} _d_left=$_d_retries
  read -r _d_self _d_word </proc/self/stat
  _d_listen
  trap '_d_keep=$_d_stopping; _d_pass_on ${_d_late:-TERM}; _d_stopping=$_d_keep _d_late=KILL' ALRM
  [ $_d_wave = 1 ] || echo "pid $_d_self"
  while :; do
    echo "--- task $1 started"
    _d_late= _d_timer=
    _d_exec "$@" 2>&1 &
    _d_children=$!
    [ -z "$_d_stopping" ] || _d_pass_on TERM
    [ -z "$_d_limit" ] || { _d_time >/dev/null 2>&1 & _d_timer=$!; }
    _d_await "$_d_children"
    [ -z "$_d_timer" ] || { kill -s VTALRM "$_d_timer"; wait "$_d_timer"; } 2>/dev/null
    # A task that saves its state on TERM and exits 0 has not finished.
    if [ -n "$_d_stopping" ]; then _d_verdict=3 _d_words="was interrupted"
    elif [ -n "$_d_late" ]; then _d_verdict=1 _d_words="failed at its time limit"
    elif [ $_d_code = 0 ]; then _d_verdict=0 _d_words=succeeded
    elif [ $_d_code = 137 ]; then _d_verdict=2 _d_words="was killed"
    else _d_verdict=1 _d_words="failed with code $_d_code"; fi
    echo "--- task $1 $_d_words"
    case $_d_verdict:$((_d_left -= 1)) in [03]:* | *:-1) break ;; esac
  done
  [ $_d_wave = 1 ] || echo "$_d_end$_d_verdict"
  exit $_d_verdict
}

# In a wave of several, each line gets its task's index. The first line is who to signal, and the last the verdict.
_d_label() {
  _d_children=
  _d_listen
  until read -r _d_line || [ -z "$_d_signalled" ]; do _d_signalled=; done
  # A signal can make read drop the start of a line, and the rest of a number would be some other process.
  case $_d_line in 'pid '*) _d_children=${_d_line#pid } ;; esac
  [ -z "$_d_stopping" ] || _d_pass_on TERM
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
      [0-9]*) _d_await "$_d_slot"; case $_d_code in 0) _d_slot=S ;; 1) _d_slot=F ;; 2 | 137) _d_slot=K ;; *) _d_slot=. ;; esac ;;
    esac
    _d_done=$_d_done$_d_slot
    _d_report
  done
  _d_slots= _d_children=
}

_d_task() {
  _d_position=$((_d_position + 1))
  [ -z "$_d_element" ] || [ "$_d_element" = $((_d_position - 1)) ] || return 0
  _d_recall
  if [ -n "$_d_recalling" ]; then _d_done=$_d_done$_d_was; return; fi
  if [ $_d_was != . ] || [ -n "$_d_stopping" ]; then
    _d_slots="$_d_slots $_d_was"
  else
    if [ $_d_wave = 1 ]; then _d_run "$@" & else _d_run "$@" | _d_label "$1" & fi
    _d_children="$_d_children $!" _d_slots="$_d_slots $!"
    [ -z "$_d_stopping" ] || _d_pass_on TERM
  fi
  [ $((_d_position % _d_wave)) != 0 ] || _d_collect
}

# The first time over the tasks only reports what earlier executions did, so that no report ever says less.
_d_over() {
  _d_recalling=$1 _d_position=0 _d_done= _d_rest=${DISPATCH_REPORTED:--}
  if [ -n "$_d_element" ]; then
    _d_at=0 _d_next=-
    for _d_word in $_d_rest; do [ $_d_at != "$_d_element" ] || _d_next=$_d_word; _d_at=$((_d_at + 1)); done
    _d_rest=$_d_next
  fi
  _d_tasks
  _d_collect
  _d_report
}

set -f
eval "$1"
_d_setsid=$(command -v setsid) _d_end="--- end of a task of $DISPATCH_ATTEMPT: "
_d_stopping= _d_children= _d_slots= _d_group=
_d_listen
_d_over first
_d_over ''
[ -z "$_d_stopping" ] || exit 143
