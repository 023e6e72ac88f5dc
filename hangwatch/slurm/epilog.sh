# Slurm runs this after each task, and then kills what is left of the step on this node.
# Only a step that has imported a framework has anything to finish or to remove.
trap '' TERM # which Slurm sends to this as to a task, when the job is cancelled or requeued

# Slurm sleeps for a second if it finds a process left, so a door at which nobody knocked goes now.
if [ -f "$pid_file" ] && [ -O "$pid_file" ] && [ ! -h "$pid_file" ]; then
  read -r door <"$pid_file"
  command -p flock --nonblock "$pid_file" true || kill -s KILL "$door"
  command -p flock --wait 1 "$pid_file" true
  command -p rm -f "$pid_file"
fi </dev/null >/dev/null 2>&1

for marker in /dev/shm/hangwatch-slurm"$SLURM_JOB_ID"[sl]*/step-"$session"; do
  if [ -h "$marker" ]; then
    cd "$hangwatch_root" && command -p env -u HANGWATCH_SITE "$hangwatch_python" -E -m hangwatch.slurm.epilog
    break
  fi
done </dev/null >/dev/null 2>&1
exit 0
