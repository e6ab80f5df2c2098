/* With no driver, or on a machine that has one with its GPUs hidden, the CPU works and "cuda" says why not. */
#include "support/testing.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void cuda_says_why_it_is_unavailable(void **state) {
    (void)state;
    assert_int_equal(nf_cuda_device_count(), 0);
    nf_ctx *c = nf_ctx_new("cuda");
    assert_int_equal(nf_check(c), NF_ERR_UNAVAILABLE);
    const bool has_driver = dlopen("libcuda.so.1", RTLD_LAZY) != NULL;
    assert_non_null(strstr(nf_error_message(c), has_driver ? "NVIDIA driver" : "no NVIDIA driver is installed"));
    assert_int_not_equal(nf_clear_error(c), NF_OK);
    nf_ctx_free(c);
}

static void auto_computes_on_the_cpu(void **state) {
    (void)state;
    nf_ctx *c = nf_ctx_new("auto");
    assert_string_equal(nf_ctx_device(c), "cpu");
    nf_tensor *x = vector_of(c, NF_F32, VALUES(1, 2));
    assert_values(c, nf_add(c, x, x), 2, 4);
    nf_ctx_free(c);
}

/* The toolkit's stub stands in for the driver, under the one name that a deployed machine has. */
static void the_driver_is_found_by_its_versioned_name(void **state) {
    (void)state;
    if (!getenv("NF_TEST_STUB_DRIVER"))
        skip();
    nf_ctx *c = nf_ctx_new("cuda");
    assert_non_null(strstr(nf_error_message(c), "the toolkit's stub"));
    nf_ctx_free(c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_says_why_it_is_unavailable),
        cmocka_unit_test(auto_computes_on_the_cpu),
        cmocka_unit_test(the_driver_is_found_by_its_versioned_name),
    };
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
