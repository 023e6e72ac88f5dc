set +eux

# A step's prologs and epilogs are in the session of its daemon, which tells it from other steps.
read -r stat </proc/self/stat || exit 0
set -- ${stat##*) }
session=$4
pid_file=/dev/shm/hangwatch-slurm$SLURM_JOB_ID-$session.pid
