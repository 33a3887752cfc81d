#include <cstdint>
#include <cstring>
#include <cuda_runtime.h>

namespace kdsl {

constexpr int DONE = 0, DECLINED = -1;

// Device memory, with strides in elements. `unit_axis` is known to have a stride of 1, or is -1.
template <typename T, int Rank, int UnitAxis> struct Array {
    using Element = T;
    static constexpr int rank = Rank, unit_axis = UnitAxis;
    T* data;
    int64_t shape[Rank ? Rank : 1], strides[Rank ? Rank : 1];
};

// The arguments, as the kernel's host function lays them out: eight bytes for each number.
struct Words {
    const int64_t* next;

    template <typename T> T scalar() {
        T value;
        std::memcpy(static_cast<void*>(&value), next++, sizeof(T));
        return value;
    }

    template <typename T, int Rank, int UnitAxis> Array<T, Rank, UnitAxis> array() {
        Array<T, Rank, UnitAxis> array{scalar<T*>()};
        for (int axis = 0; axis != Rank; ++axis) array.shape[axis] = scalar<int64_t>();
        for (int axis = 0; axis != Rank; ++axis) array.strides[axis] = scalar<int64_t>();
        return array;
    }
};

}  // namespace kdsl
