# Slurm runs this before each task, as the job's user, and obeys the lines that it prints.
# It waits for no Python, so that a step which never trains hardly pays for it.

case $HANGWATCH_OFF in
  '' | 0 | [Ff]alse | FALSE | [Nn]o | NO) ;;
  *) printf 'unset %s\n' HANGWATCH_SITE HANGWATCH_SITE_LEADER; exit 0 ;;
esac

# A batch script that a task has submitted inherits that task's step id.
step=${SLURM_STEP_ID-batch}
while read -r cgroup; do
  case $cgroup in */step_batch*) step=batch ;; esac
done </proc/self/cgroup
# It also inherits the variables of any run around its submitter, which does not watch it.
if [ "$step" = batch ]; then
  unset HANGWATCH_PROBE OMPI_HANGWATCH_PROBE OMPI_HANGWATCH_SECRET
  printf 'unset %s\n' HANGWATCH_PROBE OMPI_HANGWATCH_PROBE HANGWATCH_ATTEMPT \
    OMPI_HANGWATCH_ATTEMPT OMPI_HANGWATCH_SECRET
fi
# The job's owner has wrapped this step already.
[ -z "$HANGWATCH_PROBE$OMPI_HANGWATCH_PROBE" ] || exit 0
[ -x "$hangwatch_python" ] && [ -r "$hangwatch_site/sitecustomize.py" ] || exit 0

case :$PYTHONPATH: in
  *:"$hangwatch_site"[/:]*) ;;
  # Slurm would cut the value at a line break, or after 4,095 bytes.
  *'
'*) exit 0 ;;
  *)
    [ $((${#hangwatch_site} + ${#PYTHONPATH})) -lt 4000 ] || exit 0
    printf 'export PYTHONPATH=%s\n' "$hangwatch_site${PYTHONPATH:+:}${PYTHONPATH:-/}"
    ;;
esac
run=slurm${SLURM_JOB_ID}s$step
printf 'export HANGWATCH_SITE=%s\n' "$run||$hangwatch_agent|$run"
printf 'export HANGWATCH_DEFAULTS=%s\n' "$hangwatch_defaults"

# The batch script leads all the steps that it starts. Any other step is led from its first node.
case $HANGWATCH_SITE_LEADER in "$SLURM_JOB_ID".*) exit 0 ;; esac
if [ "$step" != batch ]; then
  printf 'export HANGWATCH_SITE_LEADER=%s\n' "$SLURM_JOB_ID.$step ${SLURM_STEP_NODELIST%%,*}"
  exit 0
fi
leader="$SLURM_JOB_ID.batch $SLURMD_NODENAME"
printf 'export HANGWATCH_SITE_LEADER=%s\n' "$leader"

# The door gets a session of its own, since Slurm kills this script's process group.
(umask 077; set -C; : >"$pid_file") 2>/dev/null || exit 0
HANGWATCH_SITE_LEADER=$leader HANGWATCH_DEFAULTS=$hangwatch_defaults command -p setsid /bin/sh -c '
  work=$PWD
  cd "$1" && command -p flock --nonblock 3 || exit
  "$2" -E -S -m hangwatch.slurm.door "$3" "$work" "$4" &
  echo $! >&3
' hangwatch "$hangwatch_root" "$hangwatch_python" "$SLURM_TASK_PID" "$pid_file" \
  </dev/null >/dev/null 2>&1 3>>"$pid_file"
exit 0
