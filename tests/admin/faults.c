// Preloaded into a broker, this lets files in its working directory stand for faults of the machine.

#define _GNU_SOURCE
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// A sync hangs for as long as there is a file called `hang`.
int fdatasync(int file) {
    while (access("hang", F_OK) == 0) usleep(10000);
    return syscall(SYS_fdatasync, file);
}

// The machine has been suspended for a second for each byte in the file `asleep`.
int clock_gettime(clockid_t clock, struct timespec *time) {
    struct stat asleep;
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if ((clock == CLOCK_BOOTTIME || clock == CLOCK_REALTIME) && stat("asleep", &asleep) == 0)
        time->tv_sec += asleep.st_size;
    return outcome;
}
