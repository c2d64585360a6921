/* The part of NVIDIA's management library that the agent calls.
 * FAKE_GPUS lists the devices as "UUID:PCI_BUS ...". One on bus 0 has fallen off it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, GPU_IS_LOST = 15, MOST = 16 };

typedef struct { char legacy_id[16]; unsigned domain, bus, device, ids[2]; char id[32]; } pci_info;

static struct gpu { char uuid[80]; unsigned bus; } gpus[MOST];
static unsigned count;

int nvmlInitWithFlags(unsigned flags) {
    const char *rest = getenv("FAKE_GPUS");
    int used;
    for (count = 0; count < MOST; count++, rest += used)
        if (sscanf(rest, " %79[^:]:%u%n", gpus[count].uuid, &gpus[count].bus, &used) != 2) break;
    return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }

const char *nvmlErrorString(int error) { return "stand-in error"; }

int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **out) {
    *out = &gpus[index];
    return gpus[index].bus ? SUCCESS : GPU_IS_LOST;
}

int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, pci_info *out) { out->bus = gpu->bus; return SUCCESS; }

int nvmlDeviceGetUUID(struct gpu *gpu, char *out, unsigned size) {
    snprintf(out, size, "%s", gpu->uuid);
    return SUCCESS;
}

int nvmlDeviceGetName(struct gpu *gpu, char *out, unsigned size) {
    snprintf(out, size, "NVIDIA Test-1");
    return SUCCESS;
}
