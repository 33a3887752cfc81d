// Errors and threads. Every export carries this, and those in one program share the copy that the linker meets first.

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ONE_COPY __attribute__((weak, visibility("default")))
#define PUBLIC __attribute__((visibility("default")))
#define PRIVATE __attribute__((visibility("hidden")))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

// A static program may lack these, and needs neither.
#pragma weak dladdr
#pragma weak dlsym

// Makes `dlclose` leave this library in place, for the sake of threads and results that outlast a call.
static void stay_loaded(void) {
    Dl_info own;
    if (!dladdr || !dlsym || !dladdr((void *)stay_loaded, &own)) return;
    void *(*open)(const char *, int) = dlsym(RTLD_DEFAULT, "dlopen");  // by its name, static links would warn of it
    if (open) open(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

typedef struct {
    const char *kind, *message, *text;  // the text has both
} Error;

static __thread const Error *last_error;
static pthread_key_t error_key;  // only to free the error when its thread ends
static bool has_error_key;

static void forget_error(void *error) {
    free(error);
    last_error = NULL;
}

static void make_error_key(void) {
    stay_loaded();
    has_error_key = pthread_key_create(&error_key, forget_error) == 0;
}

ONE_COPY void SHARED(set_error)(const char *kind, const char *message) {
    static const Error no_memory = {"MemoryError", "", "MemoryError"};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_error_key);
    Error *error = malloc(sizeof *error + 2 * strlen(kind) + strlen(message) + sizeof ": " + 1);
    if (error) {
        char *own_kind = (char *)(error + 1), *text = stpcpy(own_kind, kind) + 1;
        char *own_message = stpcpy(stpcpy(text, kind), *message && *message != '\n' ? ": " : "");
        *error = (Error){own_kind, strcpy(own_message, message), text};
    }
    if (last_error != &no_memory) free((void *)last_error);
    if (has_error_key) pthread_setspecific(error_key, error);
    last_error = error ? error : &no_memory;
}

ONE_COPY const Error *SHARED(error)(void) {
    static const Error none = {"", "", ""};
    return last_error ? last_error : &none;
}

__attribute__((format(printf, 2, 3))) static int fail(const char *kind, const char *format, ...) {
    va_list values;
    char *message;
    va_start(values, format);
    if (vasprintf(&message, format, values) < 0) message = NULL;
    va_end(values);
    SHARED(set_error)(kind, message ? message : "");
    free(message);
    return STATUS_FAILED;
}

// What the pool and the kernels take from the runtime.

extern char SHARED(pool)[];
ONE_COPY int64_t SHARED(tick);
ONE_COPY Callbacks SHARED(callbacks);
ONE_COPY void SHARED(raise_for_team)(Team *team) { (void)team; }

static bool pool_is_ready;
#define THREAD_LIMIT ((int64_t *)(SHARED(pool) + THREAD_LIMIT_OFFSET))

// The pool advances the tick when a task fails, which brings the call's other threads here.
ONE_COPY int32_t SHARED(poll)(void) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (!__atomic_load_n(&pool_is_ready, __ATOMIC_ACQUIRE)) return STATUS_OK;
    Team *team = pthread_getspecific(SHARED(callbacks).team_key);
    return team && __atomic_load_n(&team->status, __ATOMIC_RELAXED) ? STATUS_INTERRUPTED : STATUS_OK;
}

// Only the forking thread lives on in a child, so no worker exists and no call is under way.
static void forget_workers(void) {
    int64_t limit = *THREAD_LIMIT;
    memset(SHARED(pool), 0, POOL_BYTES);
    *THREAD_LIMIT = limit;
}

static void set_up_pool(void) {
    stay_loaded();
    bool has_key = pthread_key_create(&SHARED(callbacks).team_key, NULL) == 0;
    __atomic_store_n(&pool_is_ready, has_key && pthread_atfork(NULL, NULL, forget_workers) == 0, __ATOMIC_RELEASE);
}

// As in Python: OpenMP's variable, which may be a list, gives a worker its share of the cores.
static int64_t default_threads(void) {
    cpu_set_t cpus;
    long count = sched_getaffinity(0, sizeof cpus, &cpus) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&cpus);
    const char *text = getenv("OMP_NUM_THREADS");
    long share = text ? strtol(text, NULL, 10) : 0;
    if (share > 0 && share < count) count = share;
    return count < 1 ? 1 : count > MAX_THREADS ? MAX_THREADS : count;
}

ONE_COPY int SHARED(prepare_pool)(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_pool);
    if (!pool_is_ready) return fail("RuntimeError", "the C library has no room for the state of kdsl's threads");
    if (__atomic_load_n(THREAD_LIMIT, __ATOMIC_RELAXED)) return STATUS_OK;
    const char *text = getenv("KDSL_NUM_THREADS");
    int64_t count = default_threads(), unset = 0;
    if (text && text[strspn(text, " \t\n")]) {
        char *rest;
        count = strtoll(text, &rest, 10);
        if (rest[strspn(rest, " \t\n")] || count < 1 || count > MAX_THREADS)
            return fail("ValueError", "KDSL_NUM_THREADS must be a whole number from 1 to %d, not '%s'", MAX_THREADS,
                        text);
    }
    __atomic_compare_exchange_n(THREAD_LIMIT, &unset, count, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return STATUS_OK;
}

static int set_num_threads(int count) {
    if (count < 1 || count > MAX_THREADS)
        return fail("ValueError", "the number of threads must be from 1 to %d, not %d", MAX_THREADS, count);
    __atomic_store_n(THREAD_LIMIT, count, __ATOMIC_RELAXED);
    return STATUS_OK;
}
