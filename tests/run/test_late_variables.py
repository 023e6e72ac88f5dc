"""Variables that the job sets while it runs stay secret, and setting them stays harmless."""

import sys
import zipfile

from tests.verdicts import assert_mentions


def test_a_workers_key_and_the_password_in_a_url_are_hidden(jobs):
    source = """
        import multiprocessing, os
        def connect(name):
            os.environ["SERVICE_API_KEY"] = name[::-1]
            raise OSError("refused", name[::-1], os.environ["DATABASE"].split(":")[2][:-3])
        os.environ["DATABASE"] = "postgresql://me:" + "drowssap-eht"[::-1] + "@db"
        multiprocessing.Pool(1).apply(connect, ["yek-srekrow"])
    """
    job = jobs.run(sys.executable, jobs.script(source))
    assert job.wait() == 1
    assert_mentions(job.report()["incidents"][0], "refused")
    with zipfile.ZipFile(job.bundles()[0]) as bundle:
        stored = b"".join(map(bundle.read, bundle.namelist()))
    assert b"workers-key" not in stored and b"the-password" not in stored


def test_any_handlers_exception_reaches_the_job_through_the_probe(jobs):
    source = """
        import os, signal
        class Alarm:
            def __call__(self, *_):
                raise TimeoutError
        def once(*_):
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            raise TimeoutError
        for handler in (Alarm(), once) * 20:
            signal.signal(signal.SIGALRM, handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                for number in range(10**6):
                    os.putenv("SHARD", f"shard-{number}")
                print("lost")
            except TimeoutError:
                pass
    """
    job = jobs.run(sys.executable, jobs.script(source))
    job.assert_healthy()
    assert job.stdout == "" and "turned itself off" not in job.stderr
