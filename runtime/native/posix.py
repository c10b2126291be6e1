"""The functions of POSIX threads that the runtime calls."""

from malt.runtime.native.words import Native

create_thread = Native("pthread_create", "ipppp")
detach_thread = Native("pthread_detach", "ip")
this_thread = Native("pthread_self", "p")
yield_core = Native("sched_yield", "i")
sleep = Native("usleep", "ii")
init_mutex = Native("pthread_mutex_init", "ipp")
lock = Native("pthread_mutex_lock", "ip")
unlock = Native("pthread_mutex_unlock", "ip")
init_condition = Native("pthread_cond_init", "ipp")
wait = Native("pthread_cond_wait", "ipp")
broadcast = Native("pthread_cond_broadcast", "ip")

OPAQUE_WORDS = 16
"""Room for a mutex or a condition. The largest of glibc's, musl's and macOS's has 64 bytes."""
