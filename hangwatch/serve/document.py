"""The JSON of /api/jobs. Scripts depend on its names."""

import time
from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from hangwatch.model.run import TIME_FORMAT
from hangwatch.serve.jobs import Job, job_id_of
from hangwatch.serve.sighting import Sighting

SCHEMA = 1


def path_of(run_id: str) -> str:
    """Returns where a run's report is, from the top of the site."""
    return f"runs/{quote(run_id, safe='')}"


def time_text(seconds: float) -> str:
    return time.strftime(TIME_FORMAT, time.gmtime(seconds))


def jobs_json(jobs: Sequence[Job], problems: Sequence[str], now: float) -> bytes:
    listed = [_job(job, now) for job in jobs]
    return msgspec.json.encode({"schema": SCHEMA, "jobs": listed, "problems": problems})


def _job(job: Job, now: float) -> dict[str, object]:
    run, told, since = job.run, job.verdict, job.stuck_since
    return {
        "id": job_id_of(run),
        "job_id": run.job_id,
        "state": job.state,
        "status": run.status,
        "owner": run.owner,
        "command": run.command,
        "hosts": sorted(job.hosts),
        "ranks": run.ranks,
        "started": job.attempts[0].rows.run.started,
        "last_seen": time_text(job.last.heard),
        "stuck_since": since and time_text(since),
        "goodput": job.goodput,
        "verdict": told and told.headline,
        "causes": job.causes,
        "url": f"/{path_of(run.id)}",
        "attempts": [_attempt(each, now) for each in job.attempts],
        "incidents": [
            {
                "run": row.run_id,
                "number": row.number,
                "time": row.time,
                "kind": row.kind,
                "cause": row.cause,
                "headline": row.headline,
                "resolved": row.resolved,
            }
            for each in job.attempts
            for row in each.rows.incidents
        ],
    }


def _attempt(sighting: Sighting, now: float) -> dict[str, object]:
    run = sighting.rows.run
    return {
        "run": run.id,
        "attempt": run.attempt,
        "state": sighting.state_at(now),
        "status": run.status,
    }
