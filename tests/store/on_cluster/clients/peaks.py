"""peaks.py COMMAND...: runs COMMAND, and prints the most that any agent has had of threads and of
descriptors, and the highest limit on those. It sees the test cluster's processes alone."""

import contextlib
import subprocess
import sys
import time

import psutil

threads = descriptors = limit = 0
agents = [process for process in psutil.process_iter() if process.name() == "stoker-native"]
with subprocess.Popen(sys.argv[1:]) as command:
    while command.poll() is None:
        for agent in agents:
            with contextlib.suppress(psutil.NoSuchProcess):
                threads = max(threads, agent.num_threads())
                descriptors = max(descriptors, agent.num_fds())
                limit = max(limit, agent.rlimit(psutil.RLIMIT_NOFILE)[0])
        time.sleep(0.05)
print(threads, descriptors, limit)
sys.exit(command.returncode)
