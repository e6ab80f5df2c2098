#include "driver.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include "clock.h"

enum { BURSTS = 5 };

typedef unsigned long long address;

/* Every function returns 0 on success. A NULL stream is the default one. */
static struct {
    int (*init)(unsigned flags);
    int (*device_get)(int *device, int ordinal);
    int (*context_retain)(void **context, int device);
    int (*context_push)(void *context);
    int (*context_pop)(void **context);
    int (*allocate)(address *memory, size_t bytes);
    int (*release)(address memory);
    int (*copy)(address to, address from, size_t bytes, void *stream);
    int (*event_create)(void **event, unsigned flags);
    int (*event_destroy)(void *event);
    int (*event_record)(void *event, void *stream);
    int (*event_wait)(void *event);
    int (*event_elapsed)(float *ms, void *start, void *end);
    int (*module_load)(void **module, const void *image);
    int (*function_get)(void **function, void *module, const char *name);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                  unsigned block_z, unsigned shared_bytes, void *stream, void **arguments, void **extra);
} cu;

static bool find(void *library, const char *name, void *function) {
    void *symbol = dlsym(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

static bool open_driver(void) {
    void *l = dlopen("libcuda.so.1", RTLD_NOW);
    return l && find(l, "cuInit", &cu.init) && find(l, "cuDeviceGet", &cu.device_get) &&
           find(l, "cuDevicePrimaryCtxRetain", &cu.context_retain) &&
           find(l, "cuCtxPushCurrent_v2", &cu.context_push) && find(l, "cuCtxPopCurrent_v2", &cu.context_pop) &&
           find(l, "cuMemAlloc_v2", &cu.allocate) && find(l, "cuMemFree_v2", &cu.release) &&
           find(l, "cuMemcpyDtoDAsync_v2", &cu.copy) && find(l, "cuEventCreate", &cu.event_create) &&
           find(l, "cuEventDestroy_v2", &cu.event_destroy) && find(l, "cuEventRecord", &cu.event_record) &&
           find(l, "cuEventSynchronize", &cu.event_wait) && find(l, "cuEventElapsedTime", &cu.event_elapsed) &&
           find(l, "cuModuleLoadData", &cu.module_load) && find(l, "cuModuleGetFunction", &cu.function_get) &&
           find(l, "cuLaunchKernel", &cu.launch);
}

bool driver_create_context(int ordinal) {
    int device;
    void *context;
    return open_driver() && !cu.init(0) && !cu.device_get(&device, ordinal) && !cu.context_retain(&context, device) &&
           !cu.context_push(context);
}

static double time_copies(address memory, size_t bytes, int burst, void *start, void *end) {
    double times[BURSTS];
    for (int i = 0; i < BURSTS; i++) {
        /* The first copy keeps the device busy while the others are queued. */
        int failed = cu.copy(memory + bytes, memory, bytes, NULL) || cu.event_record(start, NULL);
        for (int call = 0; call < burst && !failed; call++)
            failed = cu.copy(memory + bytes, memory, bytes, NULL);
        float ms;
        if (failed || cu.event_record(end, NULL) || cu.event_wait(end) || cu.event_elapsed(&ms, start, end))
            return NAN;
        times[i] = (double)ms / burst;
    }
    return median(times, BURSTS);
}

double driver_copy_ms(int ordinal, size_t bytes, int burst) {
    if (!driver_create_context(ordinal))
        return NAN;
    address memory = 0;
    void *start = NULL, *end = NULL, *context;
    double ms = NAN;
    if (!cu.allocate(&memory, 2 * bytes) && !cu.event_create(&start, 0) && !cu.event_create(&end, 0))
        ms = time_copies(memory, bytes, burst, start, end);
    if (end)
        cu.event_destroy(end);
    if (start)
        cu.event_destroy(start);
    if (memory)
        cu.release(memory);
    cu.context_pop(&context);
    return ms;
}

enum { ADDED_FLOATS = 16 };
static void *add_kernel;
static address add_operands[3];

bool driver_load_add(int ordinal) {
    static const char ptx[] = ".version 6.3\n"
                              ".target sm_60\n"
                              ".address_size 64\n"
                              ".visible .entry add_floats(.param .u64 a, .param .u64 b, .param .u64 sum) {\n"
                              "  .reg .u32 i; .reg .u64 pa, pb, ps; .reg .f32 x, y;\n"
                              "  mov.u32 i, %tid.x;\n"
                              "  ld.param.u64 pa, [a]; ld.param.u64 pb, [b]; ld.param.u64 ps, [sum];\n"
                              "  mad.wide.u32 pa, i, 4, pa; mad.wide.u32 pb, i, 4, pb; mad.wide.u32 ps, i, 4, ps;\n"
                              "  ld.f32 x, [pa]; ld.f32 y, [pb]; add.f32 x, x, y; st.f32 [ps], x;\n"
                              "  ret;\n"
                              "}\n";
    void *module = NULL;
    bool loaded = driver_create_context(ordinal) && !cu.module_load(&module, ptx) &&
                  !cu.function_get(&add_kernel, module, "add_floats");
    for (int i = 0; loaded && i < 3; i++)
        loaded = !cu.allocate(&add_operands[i], ADDED_FLOATS * sizeof(float));
    return loaded;
}

bool driver_launch_adds(void *stream, int count) {
    void *arguments[] = {&add_operands[0], &add_operands[1], &add_operands[2]};
    int failed = 0;
    for (int i = 0; i < count && !failed; i++)
        failed = cu.launch(add_kernel, 1, 1, 1, ADDED_FLOATS, 1, 1, 0, stream, arguments, NULL);
    return !failed;
}
