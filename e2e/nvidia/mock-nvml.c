// A stand-in for libnvidia-ml.so.1: eight 40 GiB GPUs, two to a PCIe switch and four to a host bridge, with twelve
// NVLinks between GPU N and GPU N^2. Files in the directory CONTROL steer it while it runs:
//
//   no-driver, crash, hang   every call fails, crashes or blocks
//   lost-N, reset-N          GPU N has fallen off the bus, or awaits a reset
//   no-events-N              GPU N cannot be registered for events
//   no-waits                 waiting for events fails
//   mig-N                    GPU N is in MIG mode; a line "KIND SLICES COMPUTE_SLICES MIB" for each device
//   remap-N                  GPU N has a pending row remapping
//   clique-N                 GPU N has joined an NVLink domain
//   open                     each process that has initialised the library holds a shared lock on it
//   xids                     each line "GPU XID GPU_INSTANCE COMPUTE_INSTANCE" appended is one event
//
// With OLD_DRIVER defined, the functions that old drivers lack are left out. With FULL_WAITS, a wait for events
// sleeps for its whole time, as on an idle GPU.
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, NO_DRIVER = 9, TIMEOUT = 10, LOST = 15, UNKNOWN = 999 };
enum { GPUS = 8, NVLINKS = 12, MIG_PLACES = 7, PROFILE_KINDS = 19, XID_EVENT = 8, RECOVERY_ACTION = 230 };

typedef struct { int gpu, place; } Device; // place 0 is the whole GPU, and N + 1 its MIG device N
typedef struct { unsigned kind, slices, computeSlices, mib; } Mig;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char busId[32]; } Pci;
typedef struct { uint64_t total, free, used; } Memory;
typedef struct { Device *device; uint64_t type, data; unsigned gpuInstance, computeInstance; } Event;
typedef struct { unsigned engines[6], slices, computeSlices; uint64_t mib; } Attributes;
typedef struct { Device *device; unsigned id, profileId, start, size; } Instance;
typedef struct { unsigned id, rest[9]; uint64_t mib; } Profile;
typedef struct { unsigned char cluster[16]; unsigned status, clique; unsigned char state; } Fabric;
typedef struct { unsigned id, scope; int64_t time, latency; int type, status; uint64_t value; } Field;

// A little under 40 GiB, since labels round down.
static const uint64_t MEMORY = (40ULL << 30) - 1024;

static Device devices[GPUS][MIG_PLACES + 1];
static int registered[GPUS];
static long xidsRead;

static const char *control(const char *name, int gpu) {
  static char path[4096];
  snprintf(path, sizeof path, gpu < 0 ? "%s/%s" : "%s/%s-%d", CONTROL, name, gpu);
  return path;
}

static int isSet(const char *name, int gpu) { return access(control(name, gpu), F_OK) == 0; }

static int enter(int gpu) {
  if (isSet("crash", -1)) { signal(SIGSEGV, SIG_DFL); raise(SIGSEGV); }
  while (isSet("hang", -1)) usleep(20000);
  if (isSet("no-driver", -1)) return NO_DRIVER;
  return gpu >= 0 && isSet("lost", gpu) ? LOST : OK;
}

#define ENTER(gpu) do { int status = enter(gpu); if (status) return status; } while (0)

static Device *handle(int gpu, int place) {
  devices[gpu][place] = (Device){gpu, place};
  return &devices[gpu][place];
}

static void describePci(int gpu, Pci *pci) {
  memset(pci, 0, sizeof *pci);
  snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", 0xA0 + gpu);
}

int nvmlInit_v2(void) {
  printf("a library may print");
  fflush(stdout);
  flock(open(control("open", -1), O_RDONLY | O_CREAT, 0644), LOCK_SH);
  return enter(-1);
}
int nvmlSystemGetDriverVersion(char *text, unsigned size) { ENTER(-1); snprintf(text, size, "570.86.15"); return OK; }
int nvmlSystemGetCudaDriverVersion(int *version) { ENTER(-1); *version = 12080; return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { ENTER(-1); *count = GPUS; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned gpu, Device **out) { ENTER(gpu); *out = handle(gpu, 0); return OK; }
int nvmlDeviceGetName(Device *d, char *text, unsigned size) {
  ENTER(d->gpu);
  snprintf(text, size, "NVIDIA A100");
  return OK;
}
// The last two are swapped, since a minor need not be the index.
int nvmlDeviceGetMinorNumber(Device *d, unsigned *minor) { ENTER(d->gpu); *minor = d->gpu ^ (d->gpu >= 6); return OK; }
int nvmlDeviceGetPciInfo_v3(Device *d, Pci *pci) { ENTER(d->gpu); describePci(d->gpu, pci); return OK; }
int nvmlDeviceGetMemoryInfo(Device *d, Memory *out) { ENTER(d->gpu); *out = (Memory){MEMORY, 0, 0}; return OK; }
int nvmlDeviceGetCudaComputeCapability(Device *d, int *major, int *minor) {
  ENTER(d->gpu);
  *major = 8;
  *minor = 0;
  return OK;
}

int nvmlDeviceGetUUID(Device *d, char *text, unsigned size) {
  ENTER(d->gpu);
  snprintf(text, size, "%s-%08d-0000-4000-8000-%012d", d->place ? "MIG" : "GPU", d->gpu, d->place);
  return OK;
}

int nvmlDeviceGetTopologyCommonAncestor(Device *one, Device *other, unsigned *level) {
  ENTER(one->gpu);
  ENTER(other->gpu);
  *level = one->gpu / 2 == other->gpu / 2 ? 10 : one->gpu / 4 == other->gpu / 4 ? 30 : 50;
  return OK;
}

int nvmlEventSetCreate(void **set) {
  struct stat file;
  ENTER(-1);
  xidsRead = stat(control("xids", -1), &file) == 0 ? file.st_size : 0;
  *set = registered;
  return OK;
}

int nvmlDeviceGetSupportedEventTypes(Device *d, uint64_t *types) { ENTER(d->gpu); *types = 0xB; return OK; }

int nvmlDeviceRegisterEvents(Device *d, uint64_t types, int *set) {
  ENTER(d->gpu);
  if (isSet("no-events", d->gpu)) return UNKNOWN;
  set[d->gpu] = (types & XID_EVENT) != 0;
  return OK;
}

// It times out early, so that tests need not wait for the next poll.
int nvmlEventSetWait_v2(int *set, Event *event, unsigned ms) {
#ifdef FULL_WAITS
  usleep(ms * 1000);
  return TIMEOUT;
#endif
  for (unsigned waited = 0; waited < ms && waited < 200; waited += 20, usleep(20000)) {
    int gpu, xid, gpuInstance, computeInstance;
    ENTER(-1);
    if (isSet("no-waits", -1)) return UNKNOWN;
    FILE *file = fopen(control("xids", -1), "r");
    if (!file) continue;
    fseek(file, xidsRead, SEEK_SET);
    int complete = fscanf(file, "%d %d %d %d", &gpu, &xid, &gpuInstance, &computeInstance) == 4;
    if (complete) xidsRead = ftell(file);
    fclose(file);
    if (!complete || !set[gpu]) continue;
    *event = (Event){handle(gpu, 0), XID_EVENT, xid, gpuInstance, computeInstance};
    return OK;
  }
  return TIMEOUT;
}

#ifndef OLD_DRIVER
static int readMig(int gpu, unsigned index, Mig *mig) {
  FILE *file = fopen(control("mig", gpu), "r");
  int found = file != NULL;
  for (unsigned line = 0; found && line <= index; line++) {
    found = fscanf(file, "%u %u %u %u", &mig->kind, &mig->slices, &mig->computeSlices, &mig->mib) == 4;
  }
  if (file) fclose(file);
  return found ? OK : NOT_FOUND;
}

// As on a real GPU, a profile's ID is not the number of its kind.
static unsigned profileId(unsigned kind) { return 19 - kind; }

int nvmlDeviceGetNvLinkState(Device *d, unsigned link, unsigned *up) {
  ENTER(d->gpu);
  *up = 1;
  return link < NVLINKS ? OK : INVALID;
}
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device *d, unsigned link, Pci *pci) {
  describePci(d->gpu ^ 2, pci);
  return link < NVLINKS ? OK : INVALID;
}
int nvmlDeviceGetMigMode(Device *d, unsigned *now, unsigned *next) {
  ENTER(d->gpu);
  *now = *next = isSet("mig", d->gpu);
  return OK;
}
int nvmlDeviceGetMaxMigDeviceCount(Device *d, unsigned *count) { ENTER(d->gpu); *count = MIG_PLACES; return OK; }
int nvmlDeviceGetGpuInstanceId(Device *d, unsigned *id) { *id = d->place; return d->place ? OK : UNSUPPORTED; }
int nvmlDeviceGetComputeInstanceId(Device *d, unsigned *id) { *id = 0; return d->place ? OK : UNSUPPORTED; }
int nvmlDeviceGetGpuInstanceById(Device *d, unsigned id, Device **out) {
  ENTER(d->gpu);
  *out = handle(d->gpu, id);
  return OK;
}
int nvmlDeviceGetRetiredPagesPendingStatus(Device *d, unsigned *pending) {
  ENTER(d->gpu);
  *pending = 0;
  return UNSUPPORTED;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, unsigned index, Device **out) {
  Mig mig;
  ENTER(d->gpu);
  *out = handle(d->gpu, index + 1);
  return readMig(d->gpu, index, &mig);
}

int nvmlDeviceGetAttributes_v2(Device *d, Attributes *out) {
  Mig mig;
  if (readMig(d->gpu, d->place - 1, &mig)) return NOT_FOUND;
  *out = (Attributes){{14, 1, 2, 3, 4, 5}, mig.slices, mig.computeSlices, mig.mib};
  return OK;
}

int nvmlGpuInstanceGetInfo(Device *instance, Instance *out) {
  Mig mig;
  if (readMig(instance->gpu, instance->place - 1, &mig)) return NOT_FOUND;
  *out = (Instance){handle(instance->gpu, 0), instance->place, profileId(mig.kind), 0, mig.slices};
  return OK;
}

int nvmlDeviceGetGpuInstanceProfileInfo(Device *d, unsigned kind, Profile *out) {
  ENTER(d->gpu);
  if (kind == 5 || kind == 6) return UNSUPPORTED;
  *out = (Profile){profileId(kind), {0}, 0};
  return kind < PROFILE_KINDS ? OK : INVALID;
}

int nvmlDeviceGetRemappedRows(Device *d, unsigned *fixed, unsigned *unfixed, unsigned *pending, unsigned *failed) {
  ENTER(d->gpu);
  *fixed = *unfixed = 1;
  *pending = isSet("remap", d->gpu);
  *failed = 0;
  return OK;
}

int nvmlDeviceGetVirtualizationMode(Device *d, unsigned *mode) { ENTER(d->gpu); *mode = 0; return OK; }

int nvmlDeviceGetGpuFabricInfo(Device *d, Fabric *out) {
  ENTER(d->gpu);
  *out = (Fabric){{0xAB, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, 0, 7, 3};
  return isSet("clique", d->gpu) ? OK : UNSUPPORTED;
}

int nvmlDeviceGetFieldValues(Device *d, int count, Field *fields) {
  ENTER(d->gpu);
  for (Field *field = fields; field < fields + count; field++) {
    field->status = field->id == RECOVERY_ACTION ? OK : UNSUPPORTED;
    field->value = isSet("reset", d->gpu);
  }
  return OK;
}
#endif
