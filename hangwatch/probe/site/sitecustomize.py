# Python imports this at start-up when its folder is on PYTHONPATH, and hangwatch.pth runs it when
# a job script has replaced PYTHONPATH. Every Python must be able to parse it, 2.7 too.
import os
import sys

PROBE = "_hangwatch_probe"
HERE = os.path.dirname(os.path.abspath(__file__))


def in_subinterpreter():  # type: ignore[no-untyped-def]
    import _signal  # type: ignore[import-not-found]

    try:
        _signal.signal(_signal.SIGKILL, _signal.SIG_DFL)
    except (OSError, ValueError) as error:  # the kernel refuses it, unless Python already has
        return isinstance(error, ValueError)


def start_probe():  # type: ignore[no-untyped-def]
    wanted = os.environ.get("HANGWATCH_PROBE") or os.environ.get("OMPI_HANGWATCH_PROBE")
    if not (wanted or os.environ.get("HANGWATCH_SITE")):
        return
    if PROBE in sys.modules or sys.version_info < (3, 8):
        return
    if in_subinterpreter():  # type: ignore[no-untyped-call]
        return
    package = sys.modules[PROBE] = type(sys)(PROBE)
    package.__path__ = [os.path.dirname(os.path.realpath(HERE))]  # a pod comes by a link
    try:
        __import__(PROBE + ".finders", fromlist=["install"]).install()
        starter = ".boot" if wanted else ".dormant"
        __import__(PROBE + starter, fromlist=["start"]).start()
    except Exception as error:
        sys.stderr.write("hangwatch: the probe did not load (%r); the job goes on\n" % (error,))


def run_the_one_this_hides():  # type: ignore[no-untyped-def]
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = this
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


start_probe()  # type: ignore[no-untyped-call]
if __name__ == "sitecustomize":
    run_the_one_this_hides()  # type: ignore[no-untyped-call]
