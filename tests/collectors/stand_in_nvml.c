/* A stand-in libnvidia-ml: a slow card, a fast card, and a fast card split into two MIG instances. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7 };
typedef unsigned long long u64;
typedef struct { const char *name, *uuid; unsigned number, cores, mig; } Device;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time_us; unsigned sm, memory, encoder, decoder; } Use;

static Device devices[] = {
    {"Slow", "GPU-aaaa-0000", 0, 1000, 0},      {"Fast", "GPU-bbbb-1111", 1, 5000, 0},
    {"Split", "GPU-bbcc-2222", 2, 5000, 0},     {"Split MIG 1g", "MIG-dddd-3333", 3, 0, 1},
    {"Split MIG 2g", "MIG-eeee-4444", 4, 0, 1},
};

static unsigned job(void) { return atoi(getenv("STAND_IN_JOB")); }

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **d) { *d = &devices[index]; return index < 3 ? OK : INVALID; }
int nvmlDeviceGetName(Device *d, char *text, unsigned size) { snprintf(text, size, "%s", d->name); return OK; }
int nvmlDeviceGetUUID(Device *d, char *text, unsigned size) { snprintf(text, size, "%s", d->uuid); return OK; }
int nvmlDeviceGetNumGpuCores(Device *d, unsigned *cores) { *cores = d->cores; return OK; }
int nvmlDeviceGetMaxClockInfo(Device *d, int clock, unsigned *mhz) { *mhz = 1500; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(Device *d, unsigned *count) { *count = d->number == 2 ? 7 : 0; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, unsigned slot, Device **mig) {
    if (slot > 1) return NOT_FOUND;
    *mig = &devices[3 + slot];
    return OK;
}
int nvmlDeviceGetGpuInstanceId(Device *d, unsigned *id) { *id = d->number + 4; return OK; }
int nvmlDeviceGetComputeInstanceId(Device *d, unsigned *id) { *id = 0; return OK; }
int nvmlDeviceGetUtilizationRates(Device *d, unsigned *rates) {
    rates[0] = 10 + 30 * d->number;
    return d->mig ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetMemoryInfo(Device *d, u64 *memory) {
    memory[0] = 16ULL << 30;
    memory[2] = (d->number + 1ULL) << 30;
    memory[1] = memory[0] - memory[2];
    return OK;
}
int nvmlDeviceGetPowerUsage(Device *d, unsigned *mw) { *mw = 100500 + 1000 * d->number; return d->mig ? INVALID : OK; }
int nvmlDeviceGetEnforcedPowerLimit(Device *d, unsigned *mw) { *mw = 300000; return OK; }
int nvmlDeviceGetTemperatureV(Device *d, int *reading) { reading[2] = 71; return OK; }
int nvmlDeviceGetClockInfo(Device *d, int clock, unsigned *mhz) { *mhz = clock == 1 ? 1230 : 1; return OK; }
/* Only the deprecated name, as in an older driver. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Device *d, u64 *mask) { *mask = 0x24; return OK; }

/* The job runs beside a stranger, on the fast card or on the devices whose numbers STAND_IN_DEVICES has. */
int nvmlDeviceGetComputeRunningProcesses_v3(Device *d, unsigned *count, Process *out) {
    const char *chosen = getenv("STAND_IN_DEVICES");
    *count = strchr(chosen ? chosen : "1", '0' + d->number) ? 2 : 0;
    if (!*count) return OK;
    if (!out) return TOO_SMALL;
    out[0] = (Process){job(), 512 << 20};
    out[1] = (Process){1, 256 << 20};
    return OK;
}
int nvmlDeviceGetProcessUtilization(Device *d, Use *out, unsigned *count, u64 since_us) {
    *count = 2;
    if (!out) return TOO_SMALL;
    out[0] = (Use){job(), time(0) * 1000000ULL, 25};
    out[1] = (Use){1, time(0) * 1000000ULL, 15};
    return OK;
}
