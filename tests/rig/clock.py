"""A wall clock that jumps, for some processes alone. Needs a C compiler."""

import struct
import subprocess

# Only Python's and Redis's own readings are shifted. Ray's libraries hand theirs to the kernel as
# deadlines, and its clock has not moved.
SHIM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile long *shift;

__attribute__((constructor)) static void begin(void) {
  int file = open(getenv("CLOCK_SHIFT"), O_RDONLY);
  shift = mmap(0, sizeof *shift, PROT_READ, MAP_SHARED, file, 0);
  close(file);
}

static long shift_for(void *caller) {
  Dl_info found;
  if (!shift || !*shift || !dladdr(caller, &found)) return 0;
  return strstr(found.dli_fname, ".so") && !strstr(found.dli_fname, "libpython") ? 0 : *shift;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  int failed = syscall(SYS_clock_gettime, clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += shift_for(__builtin_return_address(0));
  return failed;
}

int gettimeofday(struct timeval *now, void *zone) {
  int failed = syscall(SYS_gettimeofday, now, zone);
  now->tv_sec += shift_for(__builtin_return_address(0));
  return failed;
}
"""


class Clock:
    def __init__(self, folder):
        self._file, shim = folder / "shift", folder / "clock.so"
        self._file.write_bytes(bytes(8))
        command = ["cc", "-shared", "-fPIC", "-w", "-xc", "-", "-o", shim]
        subprocess.run(command, input=SHIM.encode(), check=True)
        self.env = {"LD_PRELOAD": str(shim), "CLOCK_SHIFT": str(self._file)}
        """For the processes that are to see it."""

    def shift(self, seconds):
        """From the true time."""
        with self._file.open("r+b") as file:
            file.write(struct.pack("l", seconds))
