/* Linked with the real NVRTC, where dlsym finds every other function. */
int nvrtcVersion(int *major, int *minor) {
    *major = 99;
    *minor = 1;
    return 0;
}
