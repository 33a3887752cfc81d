#include <algorithm>
#include <climits>
#include <type_traits>

#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/device/gemm.h>

namespace kdsl_cutlass {

using cutlass::gemm::GemmShape;

// As NumPy's, which keeps NaN.
template <typename T> __device__ T maximum(T a, T b) { return a != a ? a : b != b ? b : fmax(a, b); }

// Gives `Function::apply` each total, and the bias of its column.
template <typename Element, int Count, typename Function, bool HasBias>
struct Epilogue : cutlass::epilogue::thread::LinearCombination<Element, Count, float, float> {
    using Base = cutlass::epilogue::thread::LinearCombination<Element, Count, float, float>;
    using Elements = cutlass::Array<Element, Count>;
    using Totals = cutlass::Array<float, Count>;

    __device__ explicit Epilogue(const typename Base::Params& params) : Base(params) {}

    __device__ bool is_source_needed() const { return HasBias; }

    __device__ Elements operator()(const Totals& totals, const Elements& biases) const {
        Elements results;
#pragma unroll
        for (int k = 0; k < Count; ++k) results[k] = Element(Function::apply(totals[k], float(Element(biases[k]))));
        return results;
    }

    __device__ Elements operator()(const Totals& totals) const {
        Elements zeros;
        zeros.clear();
        return (*this)(totals, zeros);
    }
};

// Numbers of 16 bits go to the tensor cores, 16 bytes at a time.
template <typename Element> struct Tiling {
    using Cores = cutlass::arch::OpClassTensorOp;
    using Arch = cutlass::arch::Sm80;
    using Block = GemmShape<128, 128, 32>;
    using Warp = GemmShape<64, 64, 32>;
    using Instruction = GemmShape<16, 8, 16>;
    static constexpr int stages = 4, alignment = 8;
    static constexpr bool is_available = std::min({__CUDA_ARCH_LIST__}) >= 800;
};

// float32 stays on the ordinary cores, since the tensor cores would round it to tf32.
template <> struct Tiling<float> {
    using Cores = cutlass::arch::OpClassSimt;
    using Arch = cutlass::arch::Sm50;
    using Block = GemmShape<128, 128, 8>;
    using Warp = GemmShape<32, 64, 8>;
    using Instruction = GemmShape<1, 1, 1>;
    static constexpr int stages = 2, alignment = 1;
    static constexpr bool is_available = true;
};

template <typename Array>
using Layout = std::conditional_t<Array::unit_axis == 0, cutlass::layout::ColumnMajor, cutlass::layout::RowMajor>;

// Whether each row, or each column if that is contiguous, is whole groups of `alignment` elements, which are aligned.
template <typename Array> bool suits(const Array& array, int alignment) {
    const int inner = Array::rank == 2 ? Array::unit_axis : 0;
    bool holds = reinterpret_cast<uintptr_t>(array.data) % (alignment * sizeof(*array.data)) == 0;
    for (int axis = 0; axis < Array::rank; ++axis) {
        const int64_t extent = array.shape[axis], stride = array.strides[axis];
        holds &= 0 < extent && extent <= INT_MAX / 2;
        holds &= axis == inner ? stride == 1 && extent % alignment == 0 : stride > 0 && stride % alignment == 0;
    }
    return holds;
}

template <typename Element, typename Array> cutlass::TensorRef<Element, Layout<Array>> reference(const Array& array) {
    return {reinterpret_cast<Element*>(array.data), Layout<Array>(array.strides[1 - Array::unit_axis])};
}

// out = Function(a @ b, bias), where there is one bias or none.
template <typename In, typename Element, typename Function, typename A, typename B, typename Out, typename... Bias>
int gemm(cudaStream_t stream, A a, B b, Out out, Bias... bias) {
    using T = Tiling<In>;
    if constexpr (!T::is_available || A::unit_axis < 0 || B::unit_axis < 0) {
        return kdsl::DECLINED;
    } else {
        constexpr int count = T::alignment == 1 ? 1 : 16 / sizeof(Element), most_blocks_in_y = 65535;
        using Gemm = cutlass::gemm::device::Gemm<
            In, Layout<A>, In, Layout<B>, Element, cutlass::layout::RowMajor, float, typename T::Cores, typename T::Arch,
            typename T::Block, typename T::Warp, typename T::Instruction,
            Epilogue<Element, count, Function, sizeof...(Bias) != 0>,
            cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, T::stages, T::alignment, T::alignment>;
        if (!(suits(a, T::alignment) && suits(b, T::alignment) && suits(out, count) && (suits(bias, count) && ...)) ||
            out.shape[1] > int64_t{most_blocks_in_y} * T::Block::kN) {
            return kdsl::DECLINED;
        }
        auto target = reference<Element>(out), source = target;
        // With a stride of 0, every row of the source is the bias.
        ((source = {reinterpret_cast<Element*>(bias.data), cutlass::layout::RowMajor(0)}), ...);
        const cutlass::gemm::GemmCoord size(out.shape[0], out.shape[1], a.shape[1]);
        const typename Gemm::Arguments arguments(size, reference<In>(a), reference<In>(b), source, target);
        if (Gemm::can_implement(arguments) != cutlass::Status::kSuccess) return kdsl::DECLINED;
        return Gemm()(arguments, nullptr, stream) == cutlass::Status::kSuccess ? kdsl::DONE : cudaErrorLaunchFailure;
    }
}

}  // namespace kdsl_cutlass
