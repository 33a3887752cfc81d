// What generated CUDA C++ uses of CUDA, for the host's compiler. Threads meet in the simulator's library.
// The includer defines SHARED_MEMORY, and for each intrinsic a macro with the address of its host version and its variant.
#define __global__
#define __device__
#define __host__
#define __launch_bounds__(...)
#define memcpy __builtin_memcpy
#define MATH(name) \
    template <typename... A> float name##f(A... a) { return __builtin_##name##f(a...); } \
    template <typename... A> double name(A... a) { return __builtin_##name(a...); }
MATH(fabs) MATH(rint) MATH(sqrt) MATH(fma) MATH(floor) MATH(ceil) MATH(trunc) MATH(round) MATH(copysign)

template <typename F> F fmin(F a, F b) { return a != a ? b : b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b; }
template <typename F> F fmax(F a, F b) { return -fmin(-a, -b); }
#define fminf fmin<float>
#define fmaxf fmax<float>
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
#define TO_WHOLE(name, T) \
    inline T __double2##name##_rz(double a) { return a > -0x1p100 && a < 0x1p100 ? (T)__int128(a) : 0; } \
    inline T __float2##name##_rz(float a) { return __double2##name##_rz(a); }
TO_WHOLE(int, int) TO_WHOLE(uint, unsigned) TO_WHOLE(ll, long long) TO_WHOLE(ull, unsigned long long)
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }

// One thread runs at a time.
#define ATOMIC(name, result) \
    template <typename T> T atomic##name(T* at, decltype(T()) b) { T a = *at; *at = result; return a; }
ATOMIC(Add, a + b) ATOMIC(And, a & b) ATOMIC(Or, a | b) ATOMIC(Xor, a ^ b) ATOMIC(Min, a < b ? a : b) ATOMIC(Max, a > b ? a : b)
template <typename T> T atomicCAS(T* at, decltype(T()) old, decltype(T()) b) { T a = *at; *at = a == old ? b : a; return a; }

struct Frame { long long operands[10]; int results[4]; };
template <typename... A> Frame intrinsic(long long address, long long variant, A... operands) {
    Frame frame = {{(long long)operands...}};
    ((void (*)(Frame*, long long))address)(&frame, variant);
    return frame;
}
struct Index { unsigned x; };
#define threadIdx Index{unsigned(intrinsic(TID).results[0])}
#define blockIdx Index{unsigned(intrinsic(CTAID).results[0])}
#define blockDim Index{unsigned(intrinsic(NTID).results[0])}
#define gridDim Index{unsigned(intrinsic(NCTAID).results[0])}
inline void __syncthreads() { intrinsic(BARRIER, 0); }
inline unsigned __syncthreads_count(bool vote) { return intrinsic(COUNT, 0, vote).results[0]; }
inline void __syncwarp(unsigned mask) { intrinsic(WARP_BARRIER, mask); }
inline unsigned __ballot_sync(unsigned mask, bool vote) { return intrinsic(BALLOT, mask, vote).results[0]; }
inline int __shfl_sync(unsigned mask, int value, int lane) { return intrinsic(IDX, mask, value, lane, 31).results[0]; }
inline int __shfl_xor_sync(unsigned mask, int value, int lane) { return intrinsic(BFLY, mask, value, lane, 31).results[0]; }
inline int __shfl_up_sync(unsigned mask, int value, int lane) { return intrinsic(UP, mask, value, lane, 0).results[0]; }

template <typename... A> struct Call { Call(void (*function)(A...), A... arguments) { function(arguments...); } };
template <typename... A> void unpack(void (*function)(A...), void** slots) { Call<A...>{function, *(A*)*slots++...}; }
