"""Real programs that pause, each with what its samples must be judged to be."""

PRELUDE = """
import ctypes, fcntl, multiprocessing, os, queue, signal, socket, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
libc = ctypes.CDLL(None)
fork = multiprocessing.get_context("fork")
def forever(*_):
    threading.Event().wait()
def in_thread(target, *args):
    threading.Thread(target=target, args=args, daemon=True).start()
def every(seconds, action):
    while True:
        action()
        time.sleep(seconds)
def join_native(function, argument):
    thread = ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, function, ctypes.c_void_p(argument))
    libc.pthread_join(thread, None)
def connect(nbytes, seconds):
    link = socket.create_connection(("127.0.0.1", int(sys.argv[1])), timeout=600)
    link.sendall(b"%d %f" % (nbytes, seconds))
    return link
def log_through(handler):
    import logging.handlers
    lines = queue.Queue()
    logging.handlers.QueueListener(lines, handler).start()
    lines.put(logging.makeLogRecord({}))
    lines.join()
class SlowToPickle:
    def __reduce__(self):
        time.sleep(600)
def download():
    link = connect(20000, 0.5)
    while link.recv(65536):
        pass
"""

WORKING = {
    "writes a file slowly": """
        file = open("checkpoint", "wb", buffering=0)
        every(0.3, lambda: file.write(bytes(1000)))
        """,
    "downloads": "download()",
    "waits for a thread that downloads": "in_thread(download); forever()",
    "waits for a child that downloads": """
        (child := fork.Process(target=download)).start()
        child.join()
        """,
    "fills memory": "kept = []; every(0.2, lambda: kept.append(b'x' * 1000000))",
}
SPINNING = {
    "loops": "while True: pass",
    "waits for a child that loops": "subprocess.run(['sh', '-c', 'while :; do :; done'])",
}
UNSURE = {
    "sleeps": "time.sleep(600)",
    "polls for a file": "every(0.5, lambda: os.path.exists('ready'))",
    "waits with a timeout": "threading.Event().wait(600)",
    "waits on a socket": "connect(0, 600).recv(1)",
    "is pinged on a side socket": """
        link = connect(20, 0.002)
        in_thread(every, 0.1, lambda: link.recv(65536))
        forever()
        """,
    "waits for a native thread that sleeps": "join_native(libc.sleep, 600)",
    "waits for a thread that polls": "in_thread(every, 1, int); forever()",
    "waits for a thread that polls as often as one that wants the GIL": """
        in_thread(every, 0, lambda: threading.Event().wait(0.005))
        forever()
        """,
    "waits for a shell whose child sleeps": "subprocess.run(['sh', '-c', 'sleep 600; true'])",
    "waits for a child with a thread that sleeps": """
        (child := fork.Process(target=join_native, args=(libc.sleep, 600))).start()
        child.join()
        """,
    "waits for a child under timeout": """
        subprocess.run(['timeout', '--foreground', '600', 'cat'], stdin=os.pipe()[0])
        """,
    "has set an alarm": "signal.signal(signal.SIGALRM, print); signal.alarm(600); forever()",
    "waits for a pool whose worker sleeps": "fork.Pool(2).apply(time.sleep, (600,))",
    "waits for an event that a sleeping child has": """
        done = fork.Event()
        fork.Process(target=time.sleep, args=(600,)).start()
        done.wait()
        """,
    "waits for an event that a sleeping daemon has": """
        done = fork.Event()
        if not os.fork():
            os._exit(0) if os.fork() else time.sleep(600)
        done.wait()
        """,
    "waits for its log to reach a slow server": """
        from logging.handlers import HTTPHandler
        server = socket.create_server(("127.0.0.1", 0))
        log_through(HTTPHandler("%s:%d" % server.getsockname(), "/"))
        """,
    "waits for what a queue's thread is still pickling": """
        (batches := fork.Queue()).put(SlowToPickle())
        batches.get()
        """,
    "waits for its own pipe or a timer": """
        import select
        select.select([os.pipe()[0], libc.timerfd_create(0, 0)], [], [])
        """,
    "reads its own pipe, beside a thread that waits for a timer": """
        in_thread(os.read, libc.timerfd_create(0, 0), 8)
        os.read(os.pipe()[0], 1)
        """,
    "waits for a spawned worker that sleeps": """
        del sys.modules["__main__"].__file__  # or the worker would run this script too
        multiprocessing.get_context("spawn").Pool(1).apply(time.sleep, (600,))
        """,
    "opens a named pipe": "os.mkfifo('shards'); open('shards')",
    "reads a named pipe that only it has open": """
        os.mkfifo("shards")
        os.read(os.open("shards", os.O_RDWR), 1)
        """,
    "reads a terminal": "os.read(os.openpty()[1], 1)",
    "writes more to its launcher than that reads": "sys.stdout.write('x' * 1000000)",
    "handles SIGUSR1": "signal.signal(signal.SIGUSR1, print); forever()",
    "takes a signal without a handler": "signal.sigwait([signal.SIGUSR2])",
    "waits for a child that handles SIGHUP": """
        (child := fork.Process(target=lambda: forever(signal.signal(signal.SIGHUP, print)))).start()
        child.join()
        """,
    "wants a lock that a sleeping process has": """
        subprocess.Popen(["flock", "lock", "sh", "-c", "echo; sleep 600"], stdout=-1).stdout.read(1)
        fcntl.flock(file := open("lock"), fcntl.LOCK_EX)
        """,
}
SURELY_IDLE = {
    "waits on a queue": "queue.Queue().get()",
    "handles the signals that any library may": """
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGPIPE, signal.SIGWINCH):
            signal.signal(number, print)
        forever()
        """,
    "reads its own pipe": "os.read(os.pipe()[0], 1)",
    "waits on a queue, beside a child that sleeps": """
        subprocess.Popen(["sleep", "600"])
        queue.Queue().get()
        """,
    "waits on a queue, beside a log's listener": """
        from logging import NullHandler
        log_through(NullHandler())
        queue.Queue().get()
        """,
    "takes more from a queue of processes than it put": """
        (batches := fork.Queue()).put(1)
        batches.get(), batches.get()
        """,
    "waits for a stuck pool, inside a progress bar": """
        bar = "def monitor(): time.sleep(600)\\n"
        bar += "def tqdm(items): in_thread(monitor); yield from items"
        exec(compile(bar, "/site-packages/tqdm/std.py", "exec"))
        list(tqdm(fork.Pool(1).imap(forever, [0])))
        """,
    "waits for an event that no other process has": "fork.Event().wait()",
    "waits for a thread that is stuck": "ThreadPoolExecutor().submit(forever).result()",
    "waits for a native thread that is stuck": "join_native(libc.pause, 0)",
    "waits for a pool whose worker is stuck": "fork.Pool(2).apply(forever)",
    "waits for an executor whose process is stuck": """
        ProcessPoolExecutor(2, fork).submit(forever).result()
        """,
    "waits on a two-way pipe to a child that is stuck": """
        ours, theirs = fork.Pipe()
        fork.Process(target=forever).start()
        ours.recv()
        """,
    "does not read its child's output": "subprocess.Popen(['yes'], stdout=subprocess.PIPE).wait()",
    "keeps the GIL from a thread that polls": """
        in_thread(every, 0.1, int)
        ctypes.PyDLL(None).pause()
        """,
}
PROGRAMS = {**WORKING, **SPINNING, **UNSURE, **SURELY_IDLE}
