"""A Python that starts at once with PyTorch imported, which otherwise takes seconds in every rank.

    warm_python.py serve SOCKET                 imports PyTorch, and forks for each caller
    warm_python.py call SOCKET SCRIPT ARGS...   acts as `python SCRIPT ARGS...`, or as `python -m`

The script gets the caller's streams, folder and environment. The caller ends as the script does,
and the script is killed if the caller ends first. So a launcher can treat the caller as its rank.
"""

import gc
import os
import pickle
import runpy
import select
import signal
import socket
import sys


def call(path, arguments):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(path)
    request = pickle.dumps((arguments, os.getcwd(), dict(os.environ)))
    socket.send_fds(connection, [request], [0, 1, 2])
    status = int(connection.recv(16))
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(path):
    """Returns only in a forked process, with the arguments of the script that it is to run."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    listener.listen(64)
    import torch._dynamo  # The optimisers import this part, which takes as long as the rest.

    gc.freeze()  # Or else each script would search PyTorch's objects when it exits.
    print("ready", flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection = listener.accept()[0]
        if os.fork() == 0:
            break
        connection.close()
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, *_ = socket.recv_fds(connection, 1 << 20, 3)
    if script := os.fork():
        watch(script, connection)

    connection.close()
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    arguments, folder, environment = pickle.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    torch.seed()  # Separate processes would not share their random numbers.
    if "LOCKSTEP_CHECK" in os.environ:  # This Python is past the point at which these start.
        from lockstep.check import _in_script

        _in_script.numpy_is_unseeded = lambda: True
        _in_script.start()
    return arguments


def watch(script, connection):
    """Tells the caller how the script has ended, and leaves none of the script's processes."""
    try:
        while (ended := os.waitpid(script, os.WNOHANG))[0] == 0:
            if select.select([connection], [], [], 0.01)[0]:
                return  # The caller is gone.
        connection.send(str(os.waitstatus_to_exitcode(ended[1])).encode())
    finally:
        try:
            os.killpg(script, signal.SIGKILL)
        finally:
            os._exit(0)


def run(arguments):
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments[1:] if arguments[0] == "-P" else arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "call":
        call(sys.argv[2], sys.argv[3:])
    run(serve(sys.argv[2]))
