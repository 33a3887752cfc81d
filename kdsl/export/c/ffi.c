// The entry for apache-tvm-ffi, whose `c_api.h` declares these.

enum { TAG_FIRST_OBJECT = 64, TAG_BIG_INTEGER = 78 };

typedef struct {
    const void *data;
    size_t size;
} Bytes;

typedef struct ManagedTensor {
    DLTensor tensor;
    void *owner;
    void (*deleter)(struct ManagedTensor *);
} ManagedTensor;

FROM_FFI void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message);
FROM_FFI int TVMFFIObjectIncRef(void *object);
FROM_FFI int TVMFFIObjectDecRef(void *object);
FROM_FFI int TVMFFIFunctionGetGlobal(const Bytes *name, void **function);
FROM_FFI int TVMFFIFunctionCall(void *function, PackedValue *arguments, int32_t count, PackedValue *result);
FROM_FFI int TVMFFITensorFromDLPack(ManagedTensor *from, int32_t alignment, int32_t contiguous, void **object);
FROM_FFI int TVMFFIStringFromByteArray(const Bytes *text, PackedValue *result);
FROM_FFI int TVMFFIBigIntFromByteArray(const Bytes *words, PackedValue *result);
FROM_FFI Bytes TVMFFIBigIntGetContentByteArray(const PackedValue *value);

// Passes on the error that `fail` has set. Those of tvm-ffi's own functions are with it already.
static int raise_in_ffi(void) {
    const Error *error = SHARED(error)();
    if (FFI(TVMFFIErrorSetRaisedFromCStr)) FFI(TVMFFIErrorSetRaisedFromCStr)(error->kind, error->message);
    return STATUS_FAILED;
}

#define RAISE(...) (fail(__VA_ARGS__), raise_in_ffi())

// Into the forms of the packed call, which then checks the value.
static int convert_number(const Parameter *parameter, PackedValue *value) {
    bool is_integer = value->tag == TAG_INT || value->tag == TAG_BOOL;
    bool fits = !(parameter->form == UNSIGNED && is_integer && value->payload < 0);
    if (parameter->form == FLOAT && is_integer) *value = (PackedValue){TAG_FLOAT, 0, bits_of((double)value->payload)};
    if (parameter->form != FLOAT && value->tag == TAG_BIG_INTEGER && FFI(TVMFFIBigIntGetContentByteArray)) {
        Bytes content = FFI(TVMFFIBigIntGetContentByteArray)(value);
        const int64_t *words = content.data;
        fits = parameter->form == UNSIGNED && content.size == 2 * sizeof *words && words[1] == 0;
        if (fits) *value = (PackedValue){TAG_INT, 0, words[0]};
    }
    return fits ? STATUS_OK : RAISE("OverflowError", "argument '%s' of %s is out of range", parameter->name, NAME);
}

static int take_arguments(Call *call, const PackedValue *arguments) {
    const char *first_on_device = NULL;
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        const char *name = parameters[i].name;
        PackedValue *value = &call->arguments[i];
        *value = arguments[i];
        if (parameters[i].form != ARRAY) {
            if (convert_number(&parameters[i], value)) return STATUS_FAILED;
            continue;
        }
        const DLTensor *tensor = value->payload ? tensor_of(value) : NULL;
        if (!tensor) return RAISE("TypeError", "argument '%s' of %s must be a tensor", name, NAME);
        if (tensor->device_type != DEVICE_TYPE)
            return RAISE("TypeError", "argument '%s' of %s must be on the %s device", name, NAME, DEVICE_NAME);
        if (DEVICE_TYPE == DEVICE_CPU) continue;
        if (tensor->device_id < 0) return RAISE("ValueError", "there is no CUDA device %d", tensor->device_id);
        if (first_on_device && tensor->device_id != call->device)
            return RAISE("TypeError", "arguments '%s' and '%s' of %s are on different devices", first_on_device, name,
                         NAME);
        first_on_device = name, call->device = tensor->device_id;
    }
    return STATUS_OK;
}

// A block lasts as long as any of the tensors that lie in it, which its `next` counts from now on.
static void drop_block(Block *block) {
    if (block && __atomic_sub_fetch(&block->next, 1, __ATOMIC_ACQ_REL) == 0) free_block(block, NULL, true);
}

typedef struct {
    ManagedTensor managed;  // whose owner is the argument in which it lies, if that is an object
    Block *block;
    int64_t axes[];
} ReturnedTensor;

static void delete_tensor(ManagedTensor *managed) {
    drop_block(((ReturnedTensor *)managed)->block);
    if (managed->owner) FFI(TVMFFIObjectDecRef)(managed->owner);
    free(managed);
}

static int make_tensor(const Part *part, const Call *call, PackedValue *result) {
    int64_t origin = part->form == ARGUMENT ? 2 * part->index : call->slots[part->index + ORIGIN_SLOT].payload;
    const PackedValue *argument = origin >= 0 ? &call->arguments[origin / 2] : NULL;
    void *base = argument && argument->tag == TAG_TENSOR_OBJECT ? (void *)argument->payload : NULL, *object = base;
    if (!base || origin % 2) {
        ReturnedTensor *made = malloc(sizeof *made + 2 * part->ndim * sizeof *made->axes);
        if (!made) return RAISE("MemoryError", "Unable to allocate a tensor");
        int64_t *shape = made->axes, *strides = shape + part->ndim;
        void *data = read_array(part, call, shape, strides);
        int device = DEVICE_TYPE == DEVICE_CPU ? 0 : call->device;
        DLTensor tensor = {data, DEVICE_TYPE, device, part->ndim, part->type_code, part->bits, 1, shape, strides, 0};
        made->managed = (ManagedTensor){tensor, base, delete_tensor}, made->block = block_of(part, call);
        if (FFI(TVMFFITensorFromDLPack)(&made->managed, 0, 0, &object)) {
            free(made);
            return STATUS_FAILED;
        }
        if (made->block) made->block->next++;
    }
    if (base) FFI(TVMFFIObjectIncRef)(base);
    *result = (PackedValue){TAG_TENSOR_OBJECT, 0, (int64_t)object};
    return STATUS_OK;
}

static int make_value(const Part **next, const Call *call, PackedValue *result);

static int make_container(const char *maker, int count, const Part **next, const Call *call, PackedValue *result) {
    PackedValue items[count + 1];
    void *function = NULL;
    int made = 0, status = FFI(TVMFFIFunctionGetGlobal)(&(Bytes){maker, strlen(maker)}, &function);
    if (!status && !function) status = RAISE("RuntimeError", "this tvm-ffi has no function %s", maker);
    while (!status && made < count && !(status = make_value(next, call, &items[made]))) made++;
    if (!status) status = FFI(TVMFFIFunctionCall)(function, items, count, result);
    while (made-- > 0)
        if (items[made].tag >= TAG_FIRST_OBJECT) FFI(TVMFFIObjectDecRef)((void *)items[made].payload);
    if (function) FFI(TVMFFIObjectDecRef)(function);
    return status;
}

static int make_value(const Part **next, const Call *call, PackedValue *result) {
    const Part *part = (*next)++;
    *result = (PackedValue){TAG_NONE, 0, 0};
    switch (part->form) {
    case ARGUMENT:
    case PACKED_ARRAY:
        return make_tensor(part, call, result);
    case TUPLE:
    case MAP:
        return make_container(part->form == MAP ? "ffi.Map" : "ffi.Array", (int)part->index, next, call, result);
    case TEXT:
        return FFI(TVMFFIStringFromByteArray)(&(Bytes){part->text, part->index}, result);
    default:
        break;
    }
    PackedValue value = part->constant.tag || part->form == CONSTANT ? part->constant : call->slots[part->index];
    if (part->form != UINT64 || value.payload >= 0) {
        *result = value;
        return STATUS_OK;
    }
    if (!FFI(TVMFFIBigIntFromByteArray)) return RAISE("OverflowError", "this tvm-ffi has no integers beyond int64");
    int64_t words[] = {value.payload, 0};
    return FFI(TVMFFIBigIntFromByteArray)(&(Bytes){words, sizeof words}, result);
}

PUBLIC int ffi_entry(void *handle, const PackedValue *arguments, int32_t count, PackedValue *result)
    __asm__(FFI_SYMBOL);

int ffi_entry(void *handle, const PackedValue *arguments, int32_t count, PackedValue *result) {
    (void)handle;
    if (count != PARAMETER_COUNT)
        return RAISE("TypeError", "%s(%s) takes %d arguments, not %d", NAME, PARAMETER_NAMES, PARAMETER_COUNT, count);
    if (parts[0].form >= TEXT) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        if (!FFI(TVMFFITensorFromDLPack))
            return RAISE("RuntimeError", "the result of %s needs libtvm_ffi: load it, or call the C function", NAME);
        pthread_once(&once, stay_loaded);  // for `delete_tensor`
    }
    Call call;
    call.device = CURRENT_DEVICE, call.stream = NULL, call.takes_stream_from_ffi = true;
    if (take_arguments(&call, arguments)) return STATUS_FAILED;
    if (run(&call)) return raise_in_ffi();
    void *blocks[ARRAY_COUNT + 1];
    list_blocks(&call, blocks);
    for (int i = 0; i < ARRAY_COUNT && blocks[i]; i++) ((Block *)blocks[i])->next = 1;
    const Part *next = parts;
    int status = make_value(&next, &call, result);
    for (int i = 0; i < ARRAY_COUNT; i++) drop_block(blocks[i]);
    return status;
}
