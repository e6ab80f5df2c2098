/* With a tool attached, as nvtx_tool is here, ops and named ranges reach it though nothing is being profiled. */
#include "support/testing.h"

#include <dlfcn.h>
#include <stdlib.h>

static void ranges_and_ops_reach_the_tool(void **state) {
    (void)state;
    nf_ctx *c = nf_ctx_new("cpu");
    nf_range_begin(c, "step");
    nf_tensor *x = nf_full(c, NF_F32, NF_DIMS(2), 1);
    nf_add(c, x, x);
    nf_range_end(c);
    assert_ok(c);
    nf_ctx_free(c);
    void *tool = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY | RTLD_NOLOAD);
    assert_non_null(tool);
    assert_string_equal(dlsym(tool, "nvtx_log"), "[step(full)(add)]");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranges_and_ops_reach_the_tool)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
