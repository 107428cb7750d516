/* A stand-in for libamdhip64. It includes HIP's header, so the compiler holds each signature to the real one.
 *
 * Work is queued, and runs only when something waits for it. The host cannot read a device's address. A misuse
 * is refused and counted. A module must be a code object for the current chip that has the kernel, but what
 * runs is C: the kernels of runtime_kernels.py.
 */
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ON_DEVICE ((uintptr_t)1 << 62)
#define MEMORY_BYTES ((size_t)64 << 20)
#define REQUIRE(condition) \
  if (!(condition)) return fprintf(stderr, "%s: %s\n", __func__, #condition), misuses++, hipErrorInvalidValue

enum Kind { DEVICE_MEMORY, HOST_MEMORY, STREAM, EVENT, MODULE, FUNCTION };
enum Action { COPY, FILL, LAUNCH, RECORD };
enum Kernel { ADD, REVERSE, COUNT, GATHER, FAIL, KERNELS };

static const struct { const char *name; int buffers, dims; } kernels[] = {
    {"add", 3, 0}, {"reverse", 2, 2}, {"count", 1, 0}, {"gather", 3, 1}, {"fail", 0, 1}};
static const struct { const char *name; unsigned machine; } chips[] = {
    {"gfx942:sramecc+:xnack-", 0x4c}, {"gfx1100", 0x41}};

typedef struct Work Work;
typedef struct Object Object;
struct Object {
  Object *next, *parent; /* An event's stream, or a function's module. */
  enum Kind kind;
  int device, value; /* An event's flags, or a function's kernel. */
  char *start;
  size_t size;
  long uses, queued, done, place, time;
  Work *first, *last;
};
struct Work {
  Work *next;
  enum Action action;
  Object *uses[5];
  char *places[4];
  int64_t numbers[2];
  size_t count;
  enum Kernel kernel;
};

int misuses, live;
static Object *objects;
static size_t allocated;
static long ticks;
static _Thread_local int current;
static _Thread_local hipError_t last_error;

static Object *make(enum Kind kind) {
  Object *made = calloc(1, sizeof(Object));
  *made = (Object){.next = objects, .kind = kind, .device = current, .start = (char *)made};
  live += kind != FUNCTION;
  return objects = made;
}

static Object *within(enum Kind kind, const void *start, size_t size) {
  for (Object *each = objects; each; each = each->next)
    if (each->kind == kind && each->start <= (char *)start && (char *)start + size <= each->start + each->size)
      return each;
  return NULL;
}

static Object *own(enum Kind kind, const void *start, size_t size) {
  Object *found = within(kind, start, size);
  return found && found->device == current ? found : NULL;
}

static char *reachable(const void *address) { return (char *)((uintptr_t)address & ~ON_DEVICE); }

static hipError_t destroy(enum Kind kind, const void *handle) {
  Object *found = own(kind, handle, 0), **link = &objects;
  REQUIRE(found && found->start == handle && !found->uses && !found->first);
  if (kind == DEVICE_MEMORY) allocated -= found->size;
  if (kind == DEVICE_MEMORY || kind == HOST_MEMORY) free(reachable(handle));
  while (*link) /* The object itself is kept, so that no later one has its handle. */
    if (*link == found || (kind == MODULE && (*link)->parent == found)) *link = (*link)->next;
    else link = &(*link)->next;
  live--;
  return hipSuccess;
}

static hipError_t enqueue(hipStream_t handle, Work work) {
  Object *stream = own(STREAM, handle, 0);
  REQUIRE(stream);
  Work *kept = memcpy(malloc(sizeof work), &work, sizeof work);
  for (int n = 0; n < 5; n++)
    if (work.uses[n]) work.uses[n]->uses++;
  *(stream->first ? &stream->last->next : &stream->first) = kept;
  stream->last = kept;
  stream->queued++;
  return hipSuccess;
}

static void launch(Work *work) {
  int kernel = work->kernel, *status = (int *)work->places[kernels[kernel].buffers];
  int64_t *a = (int64_t *)work->places[0], *b = (int64_t *)work->places[1], *c = (int64_t *)work->places[2];
  for (size_t w = 0; w < work->count; w++) {
    if (kernel == ADD) c[w] = a[w] + b[w];
    if (kernel == REVERSE) b[w] = a[work->numbers[0] - 1 - w] + work->numbers[1];
    if (kernel == COUNT) a[w]++;
    if (kernel == GATHER && (uint64_t)b[w] >= (uint64_t)work->numbers[0]) *status = 1;
    else if (kernel == GATHER) c[w] = a[b[w]];
    if (kernel == FAIL) *status = work->numbers[0];
  }
}

static void advance(Object *stream, long place) {
  for (; stream->done < place; stream->done++, ticks++) {
    Work *work = stream->first;
    if (work->action == COPY) memcpy(work->places[0], work->places[1], work->count);
    if (work->action == FILL)
      for (size_t n = 0; n < work->count; n++)
        memcpy(work->places[0] + n * work->numbers[1], work->numbers, work->numbers[1]);
    if (work->action == LAUNCH) launch(work);
    if (work->action == RECORD) work->uses[0]->time = ticks;
    for (int n = 0; n < 5; n++)
      if (work->uses[n]) work->uses[n]->uses--;
    stream->first = work->next;
    free(work);
  }
}

const char *hipGetErrorName(hipError_t error) {
#define NAME(code) if (error == code) return #code
  NAME(hipErrorOutOfMemory);
  NAME(hipErrorNotFound);
  NAME(hipErrorNoBinaryForGpu);
  NAME(hipErrorInvalidConfiguration);
  return "hipErrorInvalidValue";
}

hipError_t hipGetLastError(void) {
  hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}

hipError_t hipInit(unsigned flags) { REQUIRE(flags == 0); return hipSuccess; }
hipError_t hipGetDeviceCount(int *count) { *count = 2; return hipSuccess; }
hipError_t hipGetDevice(int *device) { *device = current; return hipSuccess; }
hipError_t hipSetDevice(int device) { REQUIRE(device == 0 || device == 1); current = device; return hipSuccess; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  REQUIRE(device == 0 || device == 1);
  *properties = (hipDeviceProp_t){.name = "Stand-in", .totalGlobalMem = 4ul << 30, .sharedMemPerBlock = 65536};
  strcpy(properties->gcnArchName, chips[device].name);
  return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
  REQUIRE(flags == hipStreamNonBlocking);
  *stream = (hipStream_t)make(STREAM);
  return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(STREAM, stream); }

hipError_t hipStreamSynchronize(hipStream_t handle) {
  Object *stream = own(STREAM, handle, 0);
  REQUIRE(stream);
  advance(stream, stream->queued);
  return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
  REQUIRE(flags == hipEventDefault || flags == hipEventDisableTiming);
  *event = (hipEvent_t)make(EVENT);
  objects->value = flags;
  return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) { return destroy(EVENT, event); }

hipError_t hipEventRecord(hipEvent_t handle, hipStream_t stream) {
  Object *event = own(EVENT, handle, 0);
  REQUIRE(event && (event->parent = own(STREAM, stream, 0)));
  event->place = event->parent->queued + 1;
  return enqueue(stream, (Work){.action = RECORD, .uses = {event}});
}

hipError_t hipEventSynchronize(hipEvent_t handle) {
  Object *event = within(EVENT, handle, 0);
  REQUIRE(event && event->parent);
  advance(event->parent, event->place);
  return hipSuccess;
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t first, hipEvent_t second) {
  Object *start = own(EVENT, first, 0), *end = own(EVENT, second, 0);
  REQUIRE(start && end && start->parent && end->parent && !start->uses && !end->uses);
  REQUIRE(start->value == hipEventDefault && end->value == hipEventDefault);
  *milliseconds = (end->time - start->time) * 1e-3f;
  return hipSuccess;
}

static hipError_t allocate(enum Kind kind, void **address, size_t size, uintptr_t mark) {
  REQUIRE(size > 0);
  Object *block = make(kind);
  block->size = size;
  *address = block->start = (char *)((uintptr_t)memset(malloc(size), 0xA5, size) | mark);
  return hipSuccess;
}

hipError_t hipMalloc(void **address, size_t size) {
  if (allocated + size > MEMORY_BYTES) return last_error = hipErrorOutOfMemory;
  allocated += size;
  return allocate(DEVICE_MEMORY, address, size, ON_DEVICE);
}

hipError_t hipHostMalloc(void **address, size_t size, unsigned flags) {
  REQUIRE(flags == hipHostMallocDefault);
  return allocate(HOST_MEMORY, address, size, 0);
}

hipError_t hipFree(void *address) { return destroy(DEVICE_MEMORY, address); }
hipError_t hipHostFree(void *address) { return destroy(HOST_MEMORY, address); }

static hipError_t copy(enum Kind to, char *target, enum Kind from, char *source, size_t size, hipStream_t stream) {
  Work work = {NULL, COPY, {own(to, target, size), own(from, source, size)}, .count = size};
  REQUIRE(work.uses[0] && work.uses[1] && (target + size <= source || source + size <= target));
  work.places[0] = reachable(target), work.places[1] = reachable(source);
  return enqueue(stream, work);
}

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t target, void *source, size_t size, hipStream_t stream) {
  return copy(DEVICE_MEMORY, target, HOST_MEMORY, source, size, stream);
}

hipError_t hipMemcpyDtoHAsync(void *target, hipDeviceptr_t source, size_t size, hipStream_t stream) {
  return copy(HOST_MEMORY, target, DEVICE_MEMORY, source, size, stream);
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t target, hipDeviceptr_t source, size_t size, hipStream_t stream) {
  return copy(DEVICE_MEMORY, target, DEVICE_MEMORY, source, size, stream);
}

static hipError_t fill(void *target, int value, int width, size_t count, hipStream_t stream) {
  Object *block = own(DEVICE_MEMORY, target, width * count);
  REQUIRE(block && (uintptr_t)target % width == 0);
  return enqueue(stream, (Work){NULL, FILL, {block}, {reachable(target)}, {value, width}, count});
}

hipError_t hipMemsetD8Async(hipDeviceptr_t target, unsigned char value, size_t count, hipStream_t stream) {
  return fill(target, value, 1, count, stream);
}

hipError_t hipMemsetD16Async(hipDeviceptr_t target, unsigned short value, size_t count, hipStream_t stream) {
  return fill(target, value, 2, count, stream);
}

hipError_t hipMemsetD32Async(hipDeviceptr_t target, int value, size_t count, hipStream_t stream) {
  return fill(target, value, 4, count, stream);
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  const Elf64_Ehdr *header = image;
  REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && header->e_machine == EM_AMDGPU && header->e_type == ET_DYN);
  if ((header->e_flags & 0xff) != chips[current].machine) return hipErrorNoBinaryForGpu;
  *module = (hipModule_t)make(MODULE);
  objects->parent = (Object *)image;
  return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) { return destroy(MODULE, module); }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t handle, const char *name) {
  Object *module = own(MODULE, handle, 0);
  REQUIRE(module);
  const Elf64_Ehdr *header = (Elf64_Ehdr *)module->parent;
  char symbol[256];
  int length = snprintf(symbol, sizeof symbol, "%c%s.kd", 0, name), kernel = 0;
  if (!memmem(header, header->e_shoff, symbol, length + 1)) return hipErrorNotFound;
  while (kernel < KERNELS && strcmp(name, kernels[kernel].name)) kernel++;
  *function = (hipFunction_t)make(FUNCTION);
  objects->parent = module, objects->value = kernel;
  return hipSuccess;
}

hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
  REQUIRE(own(FUNCTION, function, 0) && attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  *value = 1024;
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t handle, unsigned grid, unsigned grid_y, unsigned grid_z,
                                 unsigned block, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void **arguments, void **extra) {
  Object *function = own(FUNCTION, handle, 0);
  REQUIRE(function && function->value < KERNELS && arguments && !extra);
  REQUIRE(grid && block && block <= 1024 && grid_y * grid_z * block_y * block_z == 1 && shared_bytes <= 65536);
  if ((uint64_t)grid * block >> 32) return hipErrorInvalidConfiguration;
  int buffers = kernels[function->value].buffers, dims = kernels[function->value].dims;
  Work work = {.action = LAUNCH, .count = grid};
  for (int n = 0; n <= buffers; n++) {
    char *address = *(char **)arguments[n < buffers ? n : n + dims];
    REQUIRE((work.uses[n] = own(DEVICE_MEMORY, address, 4)));
    work.places[n] = reachable(address);
  }
  for (int n = 0; n < dims; n++) work.numbers[n] = *(int64_t *)arguments[buffers + n];
  work.uses[4] = function->parent;
  work.kernel = function->value;
  return enqueue(stream, work);
}
