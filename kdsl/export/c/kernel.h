// How the generated source describes its kernel to the rest.

typedef enum { ARRAY, SIGNED, UNSIGNED, BOOL, FLOAT } Form;

typedef struct {
    const char *name;
    Form form;
} Parameter;

// One tier for one set of layouts. A call tries them in turn.
typedef struct {
    int32_t (*function)(void *handle, const PackedValue *arguments, int32_t count, PackedValue *result);
    const char *ptx;
    const char *device_functions;  // their names, each ended by a zero
    int device_function_count;
    int64_t workspace_bytes;
    bool waits, makes_results;  // for the device; in its memory
} Version;

typedef struct {
    DLTensor tensor;
    int64_t bytes;
} Captured;

typedef struct {
    const char *library, *name;
    void **slot;
} Import;

// The result is a tree of these, in preorder. A tuple has `index` children, and a map has keys and values by turns.
typedef struct {
    enum { NUMBER, UINT64, CONSTANT, TEXT, ARGUMENT, PACKED_ARRAY, TUPLE, MAP } form;
    int64_t index;  // the first slot of the packed results, the argument's position, or a length
    int ndim, type_code, bits;
    PackedValue constant;
    const char *text;
} Part;

typedef struct {
    PackedValue arguments[PARAMETER_COUNT + CAPTURED_COUNT + 1], slots[SLOT_COUNT + 1];
    DLTensor captured[CAPTURED_COUNT + 1];
    int device;  // or CURRENT_DEVICE
    void *stream;
    bool takes_stream_from_ffi;
} Call;

enum { CURRENT_DEVICE = -1 };

static int64_t bits_of(double number) {
    int64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static double double_of(int64_t bits) {
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

// Nothing links to tvm-ffi. Its functions are found in the process, also if they came after this library.
#define FFI(name) ((__typeof__(&name))(name ? (void *)name : dlsym ? dlsym(RTLD_DEFAULT, #name) : NULL))
#define FROM_FFI extern __attribute__((weak, visibility("default")))
