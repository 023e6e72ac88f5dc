"""How often ranks are sampled and heard from, in seconds. Agents and coordinator share these."""

WINDOW_S = 0.9  # between samples; over less, one wake-up of a housekeeping thread looks like work
TALKING_S = 8.0  # after a thread's last operation; a round of heartbeats can take as long
STEADY_LOOK_S = 3.0  # between the heartbeats of a host whose ranks all keep making steps
SLOWEST_BEAT_S = 64.0
PULSE_S = 10.0  # the longest that a host keeps silent, however large its job
