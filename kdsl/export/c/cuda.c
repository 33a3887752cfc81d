// Runs versions on a GPU: gives each host function its context, code, stream and memory.

enum { LOG_BYTES = 4096, NOT_SUPPORTED = 801 };

FROM_FFI void *TVMFFIEnvGetStream(int32_t device_type, int32_t device_id);

// Never unloaded: a graph may hold any function that was ever launched.
static struct {
    void **functions[LENGTH(versions)];
    uint64_t captured[CAPTURED_COUNT + 1];
} loaded[MOST_GPUS];

typedef struct {
    DeviceContext context;
    Gpu *gpu;
    Mailbox *mailbox;
    int free_status;  // the host function takes none from `free`
} Launch;

static int32_t allocate(Launch *launch, Block *block) {
    size_t size = block->size ? block->size : 1;
    block->owner = (int64_t)launch->gpu;
    if (!launch->gpu->pool) return NOT_SUPPORTED;
    return cuda.driver.cuMemAllocFromPoolAsync(&block->start, size, launch->gpu->pool, launch->context.stream);
}

static int32_t allocate_for_kernel(Launch *launch, Block *block, int64_t dtype, int64_t ndim, const int64_t *shape) {
    (void)dtype, (void)ndim, (void)shape;
    return allocate(launch, block);
}

static void free_for_kernel(Launch *launch, Block *block) {
    int status = cuda.driver.cuMemFreeAsync(block->start, launch->context.stream);
    if (status) launch->free_status = status;
}

// A result's block. With `must_wait`, nothing is known of the streams that use it.
static int free_block(Block *block, void *stream, bool must_wait) {
    void *popped;
    int status = FAILS(cuCtxPushCurrent_v2, ((Gpu *)block->owner)->context);
    if (!status) {
        if (must_wait) status = FAILS(cuCtxSynchronize);
        if (!status) status = FAILS(cuMemFreeAsync, block->start, stream);
        FINALLY(status, cuCtxPopCurrent_v2, &popped);
    }
    free(block);
    return status;
}

static int load_functions(const Version *version, const Gpu *gpu, void **functions) {
    char log[LOG_BYTES] = "";
    int options[] = {JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES}, fixed;
    void *values[] = {log, (void *)(sizeof log - 1)}, *module;
    int status = cuda.driver.cuModuleLoadDataEx(&module, version->ptx, LENGTH(options), options, values);
    if (status) return check_driver("cuModuleLoadDataEx", status, log);
    const char *name = version->device_functions;
    for (int i = 0; i < version->device_function_count; i++, name += strlen(name) + 1)
        if (FAILS(cuModuleGetFunction, &functions[i], module, name) ||
            FAILS(cuFuncGetAttribute, &fixed, FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, functions[i]) ||
            FAILS(cuFuncSetAttribute, functions[i], FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  gpu->shared_bytes - fixed))
            return STATUS_FAILED;
    return STATUS_OK;
}

// It waits, since the next call may be on any stream.
static int upload(const Captured *array, Launch *launch, uint64_t *address) {
    Block block = {.size = array->bytes};
    void *stream = launch->context.stream;
    if (check_driver("cuMemAllocFromPoolAsync", allocate(launch, &block), "")) return STATUS_FAILED;
    if ((array->bytes && FAILS(cuMemcpyHtoDAsync_v2, block.start, array->tensor.data, array->bytes, stream)) ||
        FAILS(cuStreamSynchronize, stream)) {
        free_for_kernel(launch, &block);
        return STATUS_FAILED;
    }
    *address = block.start;
    return STATUS_OK;
}

// Under the lock, and in the relaxed mode that lets a thread load code while a graph is being captured.
static int load(const Version *version, Launch *launch) {
    Gpu *gpu = launch->gpu;
    if (!gpu->is_ready && make_pool(gpu)) return STATUS_FAILED;
    for (int i = 0; i < CAPTURED_COUNT; i++) {
        uint64_t *address = &loaded[gpu - cuda.gpus].captured[i];
        if (!*address && upload(&captured[i], launch, address)) return STATUS_FAILED;
    }
    if (version->waits && !gpu->idle_mailboxes) {
        Mailbox *mailbox;
        if (FAILS(cuMemHostAlloc, &mailbox, sizeof *mailbox, MEMHOSTALLOC_DEVICEMAP)) return STATUS_FAILED;
        mailbox->next = NULL, gpu->idle_mailboxes = mailbox;
    }
    void ***known = &loaded[gpu - cuda.gpus].functions[version - versions];
    if (*known) return STATUS_OK;
    void **functions = calloc(version->device_function_count + 1, sizeof *functions);
    if (!functions) return fail("MemoryError", "Unable to allocate the table of device functions");
    if (version->device_function_count && load_functions(version, gpu, functions)) {
        free(functions);
        return STATUS_FAILED;
    }
    stay_loaded();
    *known = functions;
    return STATUS_OK;
}

static int refuse_capture(const Version *version, const Launch *launch) {
    int capture;
    bool uploads = CAPTURED_COUNT && !loaded[launch->gpu - cuda.gpus].captured[CAPTURED_COUNT ? CAPTURED_COUNT - 1 : 0];
    if (!version->waits && !version->makes_results && !uploads) return STATUS_OK;
    if (FAILS(cuStreamIsCapturing, launch->context.stream, &capture)) return STATUS_FAILED;
    const char *reason = version->waits           ? "it waits for the GPU"
                         : version->makes_results ? "it returns a new array"
                                                  : "its first call copies its captured arrays to the GPU";
    return capture ? fail("RuntimeError", "a CUDA graph cannot capture %s: %s", NAME, reason) : STATUS_OK;
}

static int prepare(const Version *version, Launch *launch, Call *call) {
    Gpu *gpu = launch->gpu;
    void ***functions = &loaded[gpu - cuda.gpus].functions[version - versions];
    if (refuse_capture(version, launch)) return STATUS_FAILED;
    if (!*functions || (version->waits && !gpu->idle_mailboxes)) {
        int mode = STREAM_CAPTURE_MODE_RELAXED;
        if (FAILS(cuThreadExchangeStreamCaptureMode, &mode)) return STATUS_FAILED;
        int status = load(version, launch);
        FINALLY(status, cuThreadExchangeStreamCaptureMode, &mode);
        if (status) return status;
    }
    for (int i = 0; i < CAPTURED_COUNT; i++) call->captured[i].data = (void *)loaded[gpu - cuda.gpus].captured[i];
    launch->context.functions = *functions;
    if (version->waits) {
        launch->mailbox = gpu->idle_mailboxes, gpu->idle_mailboxes = launch->mailbox->next;
        launch->context.record = launch->mailbox->bytes;
        launch->context.fetched = launch->mailbox->bytes + RECORD_BYTES;
    }
    return STATUS_OK;
}

static int run_version(const Version *version, Gpu *gpu, Call *call, int count) {
    Launch launch = {.gpu = gpu};
    launch.context = (DeviceContext){
        .cuLaunchKernel = cuda.driver.cuLaunchKernel,
        .cuMemsetD8Async = cuda.driver.cuMemsetD8Async,
        .cuMemcpyDtoHAsync = cuda.driver.cuMemcpyDtoHAsync_v2,
        .cuStreamSynchronize = cuda.driver.cuStreamSynchronize,
        .stream = call->stream,
        .allocate = allocate_for_kernel,
        .free = free_for_kernel,
        .shared_bytes = gpu->shared_bytes,
    };
    Block workspace = {.size = version->workspace_bytes};
    pthread_mutex_lock(&cuda.lock);
    int status = prepare(version, &launch, call);
    pthread_mutex_unlock(&cuda.lock);
    if (!status && workspace.size) status = check_driver("cuMemAllocFromPoolAsync", allocate(&launch, &workspace), "");
    if (!status) {
        launch.context.workspace = (void *)workspace.start;
        status = version->function(&launch, call->arguments, count, call->slots);
        if (workspace.size) free_for_kernel(&launch, &workspace);
        if (status >= 0 && launch.free_status) status = check_driver("cuMemFreeAsync", launch.free_status, "");
    }
    if (launch.mailbox) {
        pthread_mutex_lock(&cuda.lock);
        launch.mailbox->next = gpu->idle_mailboxes, gpu->idle_mailboxes = launch.mailbox;
        pthread_mutex_unlock(&cuda.lock);
    }
    return status;
}

static int run_versions(Call *call, int count) {
    Gpu *gpu = NULL;
    void *popped;
    pthread_mutex_lock(&cuda.lock);
    int status = find_gpu(call->device, &gpu);
    pthread_mutex_unlock(&cuda.lock);
    if (status) return status;
    if (gpu->capability < CAPABILITY)
        return fail("RuntimeError", "%s was exported for sm_%d, and this GPU is sm_%d: export it for an older arch",
                    NAME, CAPABILITY, gpu->capability);
    call->device = (int)(gpu - cuda.gpus);
    if (call->takes_stream_from_ffi && FFI(TVMFFIEnvGetStream))
        call->stream = FFI(TVMFFIEnvGetStream)(DEVICE_TYPE, call->device);
    if (FAILS(cuCtxPushCurrent_v2, gpu->context)) return STATUS_FAILED;
    status = STATUS_DEFERRED;
    for (const Version *version = versions; status == STATUS_DEFERRED; version++)
        status = run_version(version, gpu, call, count);
    FINALLY(status, cuCtxPopCurrent_v2, &popped);
    return status;
}
