"""Uses the kernel `stoker` as a person would: reads, interrupts a cell, reads, restarts and reads."""

import sys

from jupyter_client.manager import start_new_kernel

READ = f"import pathlib; [p.read_bytes() for p in pathlib.Path({sys.argv[1]!r}).glob('*/*')]; None"


def execute(code, **options):
    return client.execute_interactive(code, timeout=60, stop_on_error=False, **options)["content"]


def interrupt_at_output(message):
    if message["msg_type"] == "stream":
        kernel.interrupt_kernel()


kernel, client = start_new_kernel(kernel_name="stoker")
assert execute(READ)["status"] == "ok"
sleep = "import time; print(flush=True); time.sleep(600)"
assert execute(sleep, output_hook=interrupt_at_output)["ename"] == "KeyboardInterrupt"
assert execute(READ)["status"] == "ok"
kernel.restart_kernel()
client.wait_for_ready(60)
assert execute(READ)["status"] == "ok"
client.stop_channels()
kernel.shutdown_kernel()
