"""A tiny RL system: two trainers ask a rollout server, which asks a reward server. That has a bug.

hangwatch run -- python examples/hangs/rl_system/launch.py
"""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def serve(script, *arguments):
    """Starts a server, and returns it with the port that it prints."""
    command = [sys.executable, HERE / script, *arguments]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    return server, server.stdout.readline().strip()


reward, reward_port = serve("reward.py")
rollout, rollout_port = serve("rollout.py", reward_port)
torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
try:
    status = subprocess.call([*torchrun, *on_loopback, HERE / "train.py", rollout_port])
finally:
    rollout.terminate()
    reward.terminate()
sys.exit(status)
