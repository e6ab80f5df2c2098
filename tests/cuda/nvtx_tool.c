/* Stands in for Nsight: NVTX loads it, and it notes each range in `nvtx_log`. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

char nvtx_log[256];

static void note(const char *mark, const char *name) {
    const size_t used = strlen(nvtx_log);
    snprintf(nvtx_log + used, sizeof nvtx_log - used, "%s%s", mark, name);
}

static int push(const char *name) {
    note("(", name);
    return 0;
}

static int pop(void) {
    note(")", "");
    return 0;
}

static nvtxRangeId_t start(const char *name) {
    note("[", name);
    return 1;
}

static void end(nvtxRangeId_t id) {
    note(id == 1 ? "]" : "?", "");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    if (!callbacks || !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size))
        return 0;
    *(__typeof__(push) **)table[NVTX_CBID_CORE_RangePushA] = push;
    *(__typeof__(pop) **)table[NVTX_CBID_CORE_RangePop] = pop;
    *(__typeof__(start) **)table[NVTX_CBID_CORE_RangeStartA] = start;
    *(__typeof__(end) **)table[NVTX_CBID_CORE_RangeEnd] = end;
    return 1;
}
