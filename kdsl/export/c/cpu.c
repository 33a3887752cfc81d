// Runs versions on the CPU. Like all the C here, it is compiled for the oldest processors of its family.

#if X86_LEVEL
#include <cpuid.h>

static const char *missing_feature(void) {
    enum { EBX = 1, ECX = 2, AVX_STATE = 0x06, AVX512_STATE = 0xe6 };
    static const struct {
        const char *name;
        unsigned level, leaf, word, bit, state;  // the state is what the system must save for it
    } features[] = {
        {"SSE3", 2, 1, ECX, 0, 0},
        {"SSSE3", 2, 1, ECX, 9, 0},
        {"SSE4.1", 2, 1, ECX, 19, 0},
        {"SSE4.2", 2, 1, ECX, 20, 0},
        {"POPCNT", 2, 1, ECX, 23, 0},
        {"CMPXCHG16B", 2, 1, ECX, 13, 0},
        {"LAHF", 2, 0x80000001, ECX, 0, 0},
        {"AVX", 3, 1, ECX, 28, AVX_STATE},
        {"AVX2", 3, 7, EBX, 5, 0},
        {"FMA", 3, 1, ECX, 12, 0},
        {"F16C", 3, 1, ECX, 29, 0},
        {"MOVBE", 3, 1, ECX, 22, 0},
        {"BMI1", 3, 7, EBX, 3, 0},
        {"BMI2", 3, 7, EBX, 8, 0},
        {"LZCNT", 3, 0x80000001, ECX, 5, 0},
        {"AVX512F", 4, 7, EBX, 16, AVX512_STATE},
        {"AVX512DQ", 4, 7, EBX, 17, 0},
        {"AVX512CD", 4, 7, EBX, 28, 0},
        {"AVX512BW", 4, 7, EBX, 30, 0},
        {"AVX512VL", 4, 7, EBX, 31, 0},
    };
    unsigned words[4], state = 0;
    if (__get_cpuid(1, words, words + 1, words + 2, words + 3) && words[ECX] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(state) : "c"(0) : "edx");
    for (size_t i = 0; i < LENGTH(features) && features[i].level <= X86_LEVEL; i++) {
        bool has_leaf = __get_cpuid_count(features[i].leaf, 0, words, words + 1, words + 2, words + 3);
        if (!has_leaf || !(words[features[i].word] >> features[i].bit & 1) || ~state & features[i].state)
            return features[i].name;
    }
    return NULL;
}

static int check_processor(void) {
    static bool has_passed;  // `cpuid` is slow under a hypervisor
    if (__atomic_load_n(&has_passed, __ATOMIC_RELAXED)) return STATUS_OK;
    const char *missing = missing_feature();
    if (missing)
        return fail("RuntimeError",
                    "%s was exported for x86-64-v%d, and this CPU lacks %s: export it for an older arch",
                    NAME, X86_LEVEL, missing);
    __atomic_store_n(&has_passed, true, __ATOMIC_RELAXED);
    return STATUS_OK;
}
#else
static int check_processor(void) { return STATUS_OK; }  // every AArch64 that Linux programs run on has NEON
#endif

static int run_versions(Call *call, int count) {
    if (check_processor() || (USES_THREADS && SHARED(prepare_pool)())) return STATUS_FAILED;
    int status = STATUS_DEFERRED;
    for (const Version *version = versions; status == STATUS_DEFERRED; version++)
        status = version->function(NULL, call->arguments, count, call->slots);
    return status;
}

static int free_block(Block *block, void *stream, bool must_wait) {
    (void)stream, (void)must_wait;
    free(block);
    return STATUS_OK;
}
