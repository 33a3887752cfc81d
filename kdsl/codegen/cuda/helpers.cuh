// An integer with the kernel's arithmetic: it wraps, division by zero gives 0, and a shift may be of any length.
template <typename T, typename U> struct Int {
    T value;
    Int() = default;
    __host__ __device__ constexpr Int(T value) : value(value) {}
    template <typename A, typename B> __device__ explicit Int(Int<A, B> other) : value(T(other.value)) {}
    __device__ explicit operator float() const { return float(value); }
    __device__ explicit operator double() const { return double(value); }
    using Unsigned = decltype(U() + 0u);  // which C++ does not promote to a signed type
    static constexpr unsigned width = 8 * sizeof(T);
    friend __device__ Int operator+(Int a, Int b) { return T(Unsigned(a.value) + Unsigned(b.value)); }
    friend __device__ Int operator-(Int a, Int b) { return T(Unsigned(a.value) - Unsigned(b.value)); }
    friend __device__ Int operator*(Int a, Int b) { return T(Unsigned(a.value) * Unsigned(b.value)); }
    friend __device__ Int operator/(Int a, Int b) { return b == 0 || b == -1 ? a * b : Int(a.value / b.value); }
    friend __device__ Int operator%(Int a, Int b) { return b == 0 || b == -1 ? T(0) : T(a.value % b.value); }
    friend __device__ Int operator&(Int a, Int b) { return T(a.value & b.value); }
    friend __device__ Int operator|(Int a, Int b) { return T(a.value | b.value); }
    friend __device__ Int operator^(Int a, Int b) { return T(a.value ^ b.value); }
    friend __device__ Int operator<<(Int a, Int b) { return U(b.value) < width ? T(Unsigned(a.value) << b.value) : T(0); }
    friend __device__ Int operator>>(Int a, Int b) { return T(a.value >> (U(b.value) < width ? b.value : width - 1)); }
    friend __device__ bool operator==(Int a, Int b) { return a.value == b.value; }
    friend __device__ bool operator!=(Int a, Int b) { return a.value != b.value; }
    friend __device__ bool operator<(Int a, Int b) { return a.value < b.value; }
    friend __device__ bool operator<=(Int a, Int b) { return a.value <= b.value; }
    friend __device__ bool operator>(Int a, Int b) { return a.value > b.value; }
    friend __device__ bool operator>=(Int a, Int b) { return a.value >= b.value; }
};

using i8 = Int<signed char, unsigned char>;

using i16 = Int<short, unsigned short>;

using i32 = Int<int, unsigned>;

using i64 = Int<long long, unsigned long long>;

using i128 = Int<__int128, unsigned __int128>;

using f16 = i16;  // its bits

using bf16 = i16;  // its bits

template <typename T, int count> struct Lanes {
    T lanes[count];
    __device__ T& operator[](i64 lane) { return lanes[lane.value]; }
    __device__ const T& operator[](i64 lane) const { return lanes[lane.value]; }
};

// Strides count elements. With fewer indices than axes, the others are 0.
template <typename T, int rank> struct Array {
    T* data;
    i64 shape[rank ? rank : 1], strides[rank ? rank : 1];
    template <typename... Index> __device__ T& operator()(Index... indices) const {
        i64 listed[] = {0, i64(indices)...};
        T* element = data;
        for (int axis = 0; axis < int(sizeof...(Index)); ++axis) element += (listed[axis + 1] * strides[axis]).value;
        return *element;
    }
};

template <typename To, typename From> __device__ To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <typename T, typename U> __device__ U as_unsigned(Int<T, U> a) { return U(a.value); }

template <typename I> __device__ bool unsigned_less(I a, decltype(I()) b) { return as_unsigned(a) < as_unsigned(b); }

template <typename I> __device__ I unsigned_div(I a, decltype(I()) b) {
    return b == 0 ? b : I(as_unsigned(a) / as_unsigned(b));
}

template <typename I> __device__ I unsigned_mod(I a, decltype(I()) b) {
    return b == 0 ? b : I(as_unsigned(a) % as_unsigned(b));
}

template <typename I> __device__ I unsigned_shift(I a, decltype(I()) b) {
    return as_unsigned(b) < I::width ? I(as_unsigned(a) >> b.value) : I(0);
}

template <typename I> __device__ I unsigned_min(I a, decltype(I()) b) { return unsigned_less(b, a) ? b : a; }

template <typename I> __device__ I unsigned_max(I a, decltype(I()) b) { return unsigned_less(a, b) ? b : a; }

template <typename I> __device__ I floor_mod(I a, decltype(I()) b) {
    I rest = a % b;
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

template <typename I> __device__ I floor_div(I a, decltype(I()) b) {
    I rest = a % b;
    return a / b - I(rest != 0 && (rest ^ b) < 0);
}

template <typename I> __device__ I absolute(I a) { return a < 0 ? 0 - a : a; }

template <typename I> __device__ I count_ones(I a) { return __popcll(as_unsigned(a)); }

template <typename I> __device__ I leading_zeros(I a) { return __clzll(as_unsigned(a)) - (64 - int(I::width)); }

template <typename I> __device__ I trailing_zeros(I a) { return count_ones((a - 1) & (a ^ -1)); }

// As in Python, the first unless the second is less.
template <typename T> __device__ T lesser(T a, decltype(T()) b) { return b < a ? b : a; }

// As in Python, the first unless the second is greater.
template <typename T> __device__ T greater(T a, decltype(T()) b) { return b > a ? b : a; }

// As in NumPy, NaN if either is.
template <typename F> __device__ F minimum(F a, F b) { return a != a ? a : lesser(b, a); }

// As in NumPy, NaN if either is.
template <typename F> __device__ F maximum(F a, F b) { return a != a ? a : greater(b, a); }

template <typename F> __device__ bool unordered(F a, F b) { return a != a || b != b; }

template <typename F> __device__ bool less_or_greater(F a, F b) { return a < b || a > b; }

inline __device__ float from_f16(f16 a) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a.value));
    return wide;
}

inline __device__ f16 to_f16(float a) {
    short narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(a));
    return narrow;
}

inline __device__ float from_bf16(bf16 a) { return bit_cast<float>(i32(a) << 16); }

inline __device__ bf16 to_bf16(float a) {
    i32 bits = bit_cast<i32>(a);
    return bf16((a != a ? bits | 1 << 22 : bits + (bits >> 16 & 1) + 0x7fff) >> 16);
}

// Sets the last bit if anything is lost, so that a second rounding is still correct.
inline __device__ float round_to_odd(double a) {
    float near = float(a);
    i32 toward_zero = bit_cast<i32>(near) - i32(fabs(double(near)) > fabs(a));
    return bit_cast<float>(toward_zero | i32(less_or_greater(double(near), a)));
}

inline __device__ i64 from_end(i64 index, i64 extent) { return index < 0 ? index + extent : index; }

// Of the threads that fail, the first leaves the number of its check and its values in the record.
template <typename... Value> __device__ void fail(unsigned long long* record, int check, Value... values) {
    i64 listed[] = {check, i64(values)...};
    if (*static_cast<volatile unsigned long long*>(record) == 0 && atomicCAS(record, 0, check) == 0)
        for (int at = 1; at <= int(sizeof...(Value)); ++at) record[at] = listed[at].value;
}

extern __shared__ __align__(128) char shared_memory[];

template <typename T, int count> struct alignas(sizeof(T) * count) Aligned {
    Lanes<T, count> value;
};

// Neighbouring elements, for one wide load or store.
template <int count, typename T> __device__ Lanes<T, count>& aligned(T& first) {
    return reinterpret_cast<Aligned<T, count>&>(first).value;
}

template <bool is_wide> struct Word {
    using Type = unsigned;
};
template <> struct Word<true> {
    using Type = unsigned long long;
};

// Atomically replaces an element with `change(element)`, and returns what it was. A narrow one is part of a word.
template <typename T, typename Change> __device__ T atomic_change(T& element, Change change) {
    using W = typename Word<sizeof(T) == 8>::Type;
    unsigned offset = reinterpret_cast<unsigned long long>(&element) % sizeof(W);
    W* word = reinterpret_cast<W*>(reinterpret_cast<char*>(&element) - offset);
    W mask = ~W(0) >> 8 * (sizeof(W) - sizeof(T)) << 8 * offset;
    for (W seen = *static_cast<volatile W*>(word);;) {
        T old = bit_cast<T>(seen >> 8 * offset), changed = change(old);
        W bits = 0;
        memcpy(&bits, &changed, sizeof(T));
        W wanted = (seen & ~mask) | bits << 8 * offset, found = wanted == seen ? seen : atomicCAS(word, seen, wanted);
        if (found == seen) return old;
        seen = found;
    }
}

template <typename T, typename Change> __device__ T private_change(T& element, Change change) {
    T old = element;
    element = change(old);
    return old;
}

// `atomicAdd` flushes float32 subnormals, which a large addend can neither meet nor make.
inline __device__ float atomic_add(float& element, float value) {
    if (fabsf(value) >= 0x1p-101f) return atomicAdd(&element, value);
    return atomic_change(element, [=](float old) { return old + value; });
}

template <typename T, typename U> __device__ U* unsigned_address(Int<T, U>& element) {
    return reinterpret_cast<U*>(&element.value);
}

// Each adds the product of a 16 x K and a K x 8 matrix to the sums. A warp shares all three.
#define KD_MMA(name, types, T, Sum, sum)                                                                   \
    inline __device__ Lanes<T, 4> name(Lanes<T, 4> sums, i32 a0, i32 a1, i32 a2, i32 a3, i32 b0, i32 b1) { \
        Sum* s = reinterpret_cast<Sum*>(sums.lanes);                                                       \
        asm volatile("mma.sync.aligned." types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"    \
                     : sum(s[0]), sum(s[1]), sum(s[2]), sum(s[3])                                          \
                     : "r"(a0.value), "r"(a1.value), "r"(a2.value), "r"(a3.value), "r"(b0.value), "r"(b1.value)); \
        return sums;                                                                                       \
    }

KD_MMA(mma_f16_f16, "m16n8k16.row.col.f32.f16.f16.f32", float, float, "+f")

KD_MMA(mma_bf16_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32", float, float, "+f")

KD_MMA(mma_s8_s8, "m16n8k32.row.col.s32.s8.s8.s32", i32, int, "+r")

KD_MMA(mma_s8_u8, "m16n8k32.row.col.s32.s8.u8.s32", i32, int, "+r")

KD_MMA(mma_u8_s8, "m16n8k32.row.col.s32.u8.s8.s32", i32, int, "+r")

KD_MMA(mma_u8_u8, "m16n8k32.row.col.s32.u8.u8.s32", i32, int, "+r")

// A warp reads four 8 x 8 matrices. Each lane names a row.
template <bool transposed> __device__ Lanes<i32, 4> load_matrices(const void* row) {
    unsigned address = __cvta_generic_to_shared(row);
    int a, b, c, d;
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(address) : "memory");
    return {{a, b, c, d}};
}

// Starts to copy 16 bytes to shared memory, or to write zeros there.
inline __device__ void copy_async(void* target, const void* source, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(unsigned(__cvta_generic_to_shared(target))),
                 "l"(__cvta_generic_to_global(source)), "r"(present ? 16 : 0) : "memory");
}

inline __device__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int pending> __device__ void wait_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory"); }
