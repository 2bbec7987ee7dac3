"""Process-wide state: environment variables, logging and threads. Each context manager restores what it changes."""

# glibc returns freed frame buffers to the kernel, and page-faults them in again for the next frame, until it has freed
# a larger block, which raises its mmap threshold. This 8 MiB block does that without being written to.
# Without it, replay takes 1.6 times as long.
bytes(2**23)
