// NVIDIA's driver, and what the exports in one program keep on each GPU. They work in its primary context.

enum { MOST_GPUS = 64, KEPT_SHARE = 8 };  // an idle pool keeps up to an eighth of the device's memory

typedef struct Mailbox {
    char bytes[RECORD_BYTES + FETCHED_BYTES];  // mapped for the device
    struct Mailbox *next;
} Mailbox;

typedef struct {
    int index, capability, shared_bytes;
    void *context, *pool;
    Mailbox *idle_mailboxes;
    bool is_ready;
} Gpu;

typedef struct {
    Driver driver;
    bool is_connected;
    pthread_mutex_t lock;  // for all that changes here, and in each export's `loaded`
    Gpu gpus[MOST_GPUS];
} Cuda;

ONE_COPY Cuda SHARED(cuda) = {.lock = PTHREAD_MUTEX_INITIALIZER};
#define cuda SHARED(cuda)

static int check_driver(const char *name, int status, const char *log) {
    if (!status) return STATUS_OK;
    const char *text = NULL;
    if (cuda.driver.cuGetErrorName(status, &text) || !text) text = "unknown";
    return fail(status == OUT_OF_MEMORY ? "MemoryError" : "RuntimeError", "%s failed with CUDA error %d (%s)%s%s", name,
                status, text, *log ? "\n" : "", log);
}

#define FAILS(name, ...) check_driver(#name, cuda.driver.name(__VA_ARGS__), "")

// For the way out: `status` becomes a failure if the call fails, but an earlier error keeps its text.
#define FINALLY(status, name, ...)                                               \
    do {                                                                         \
        int outcome = cuda.driver.name(__VA_ARGS__);                             \
        if (outcome && (status) >= 0) status = check_driver(#name, outcome, ""); \
    } while (0)

static int connect_driver(void) {
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
    if (!library)
        return fail("RuntimeError", "%s needs NVIDIA's driver, and %s cannot be loaded", NAME, DRIVER_LIBRARY);
    for (size_t i = 0; i < LENGTH(driver_names); i++) {
        void *function = dlsym(library, driver_names[i]);
        if (!function) return fail("RuntimeError", "NVIDIA's driver is too old: it lacks %s", driver_names[i]);
        memcpy((void **)&cuda.driver + i, &function, sizeof function);
    }
    if (FAILS(cuInit, 0)) return STATUS_FAILED;
    cuda.is_connected = true;
    return STATUS_OK;
}

static int find_gpu(int index, Gpu **found) {
    void *current = NULL;
    if (!cuda.is_connected && connect_driver()) return STATUS_FAILED;
    if (index == CURRENT_DEVICE) {
        index = 0;
        if (FAILS(cuCtxGetCurrent, &current) || (current && FAILS(cuCtxGetDevice, &index))) return STATUS_FAILED;
    }
    if (index < 0 || index >= MOST_GPUS) return fail("ValueError", "there is no CUDA device %d", index);
    Gpu *gpu = *found = &cuda.gpus[index];
    if (gpu->context) return STATUS_OK;
    int major, minor;
    if (FAILS(cuDeviceGet, &gpu->index, index) ||
        FAILS(cuDeviceGetAttribute, &major, DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->index) ||
        FAILS(cuDeviceGetAttribute, &minor, DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->index) ||
        FAILS(cuDeviceGetAttribute, &gpu->shared_bytes, DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->index))
        return STATUS_FAILED;
    gpu->capability = 10 * major + minor;
    return FAILS(cuDevicePrimaryCtxRetain, &gpu->context, gpu->index);
}

// The default pool gives all its memory back at every wait, and its settings are not ours to change.
static int make_pool(Gpu *gpu) {
    int has_pools;
    size_t total;
    if (FAILS(cuDeviceGetAttribute, &has_pools, DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, gpu->index))
        return STATUS_FAILED;
    if (has_pools) {
        PoolProperties properties = {MEM_ALLOCATION_TYPE_PINNED, 0, MEM_LOCATION_TYPE_DEVICE, gpu->index, {0}};
        if (FAILS(cuDeviceTotalMem_v2, &total, gpu->index)) return STATUS_FAILED;
        uint64_t kept = total / KEPT_SHARE;
        if ((!gpu->pool && FAILS(cuMemPoolCreate, &gpu->pool, &properties)) ||
            FAILS(cuMemPoolSetAttribute, gpu->pool, MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept))
            return STATUS_FAILED;
    }
    gpu->is_ready = true;
    return STATUS_OK;
}
