// What both entries do: complete the packed arguments, run the kernel, and read arrays from its results.

enum { DATA_SLOT, BLOCK_SLOT, ORIGIN_SLOT, AXES_SLOT };  // of an array result

static const DLTensor *tensor_of(const PackedValue *value) {
    if (value->tag == TAG_DLTENSOR_POINTER) return (const DLTensor *)value->payload;
    return value->tag == TAG_TENSOR_OBJECT ? (const DLTensor *)(value->payload + OBJECT_HEADER_BYTES) : NULL;
}

// The kernel checks the rest, but it trusts addresses.
static int refuse_null(const Parameter *parameter, const DLTensor *tensor) {
    if (tensor->ndim > 0 && !tensor->shape)
        return fail("ValueError", "argument '%s' of %s has a null shape", parameter->name, NAME);
    bool needs_data = !tensor->data;
    for (int axis = 0; needs_data && axis < tensor->ndim; axis++) needs_data = ((int64_t *)tensor->shape)[axis] != 0;
    return needs_data ? fail("ValueError", "argument '%s' of %s is null, but not empty", parameter->name, NAME) : 0;
}

static Block *block_of(const Part *part, const Call *call) {
    return part->form == PACKED_ARRAY ? (Block *)call->slots[part->index + BLOCK_SLOT].payload : NULL;
}

// Each of the result's blocks once, and then nulls. `blocks` has ARRAY_COUNT places.
static void list_blocks(const Call *call, void **blocks) {
    for (int i = 0; i < ARRAY_COUNT; i++) blocks[i] = NULL;
    for (const Part *part = parts; part < parts + LENGTH(parts); part++) {
        void *block = block_of(part, call), **place = blocks;
        if (!block) continue;
        while (*place && *place != block) place++;
        *place = block;
    }
}

static int free_blocks(void **blocks, void *stream) {
    int status = STATUS_OK;
    for (int i = 0; i < ARRAY_COUNT; i++)
        if (blocks[i] && free_block(blocks[i], stream, false)) status = STATUS_FAILED;
    return status;
}

static int run(Call *call) {
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        const DLTensor *tensor = tensor_of(&call->arguments[i]);
        if (tensor && refuse_null(&parameters[i], tensor)) return STATUS_FAILED;
    }
    if (find_imports()) return STATUS_FAILED;
    int count = PARAMETER_COUNT;
    for (int i = 0; i < CAPTURED_COUNT; i++) {
        call->captured[i] = captured[i].tensor;
        call->arguments[count++] = (PackedValue){TAG_DLTENSOR_POINTER, 0, (int64_t)&call->captured[i]};
    }
    if (SLOT_COUNT > 1) call->arguments[count++] = (PackedValue){TAG_OPAQUE_POINTER, 0, (int64_t)call->slots};
    memset(call->slots, 0, sizeof call->slots);
    int status = run_versions(call, count);
    if (status == STATUS_OK) return status;
    void *blocks[ARRAY_COUNT + 1];  // the driver may have failed after the kernel had made them
    list_blocks(call, blocks);
    free_blocks(blocks, call->stream);
    return status == STATUS_INTERRUPTED ? fail("OSError", "%s could not print to stdout", NAME) : status;
}

// The address of an array in the result.
static void *read_array(const Part *part, const Call *call, int64_t *shape, int64_t *strides) {
    if (part->form == ARGUMENT) {
        const DLTensor *tensor = tensor_of(&call->arguments[part->index]);
        uint64_t size = 1;
        for (int axis = part->ndim; axis-- > 0; size *= shape[axis]) {
            shape[axis] = ((int64_t *)tensor->shape)[axis];
            strides[axis] = tensor->strides ? ((int64_t *)tensor->strides)[axis] : (int64_t)size;
        }
        return (void *)((uint64_t)tensor->data + tensor->byte_offset);
    }
    const PackedValue *slots = call->slots + part->index;
    for (int axis = 0; axis < part->ndim; axis++) {
        shape[axis] = slots[AXES_SLOT + axis].payload;
        strides[axis] = slots[AXES_SLOT + part->ndim + axis].payload;
    }
    return (void *)slots[DATA_SLOT].payload;
}
