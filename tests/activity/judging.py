"""Puts what `classify` says of some samples in one word."""

from hangwatch.diagnosis.liveness.quiet_period import classify
from tests.activity.programs import SPINNING, SURELY_IDLE, UNSURE, WORKING

EXPECTED = {
    **dict.fromkeys(WORKING, "working"),
    **dict.fromkeys(SPINNING, "spinning"),
    **dict.fromkeys(UNSURE, "unsure"),
    **dict.fromkeys(SURELY_IDLE, "surely idle"),
}


def judged(samples):
    activity = classify(samples, began=samples[0].at)
    most = (samples[-1].at - samples[0].at) / 2
    if activity.frozen_for < most:
        return "working"
    if activity.idle_for < most:
        return "spinning"
    return "unsure" if activity.may_wake else "surely idle"
