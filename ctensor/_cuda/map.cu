// The element-wise operations that take a few instructions, and the entry to all of them.
#include "ctensor/cuda/map.h"

#include "ctensor/reducers.h"

namespace ct::gpu {
namespace {

template <class T>
CT_DEVICE bool is_true(T a) {
  return convert<Bool>(a).byte;
}

template <class T>
CT_DEVICE T truth(bool holds) {
  return convert<T>(uint8_t(holds));
}

template <class T>
CT_DEVICE bool equal(T a, T b) {
  if constexpr (is_complex<T>) return a.real == b.real && a.imag == b.imag;
  else return a == b;
}

template <class T>
CT_DEVICE bool is_infinite(T a) {
  if constexpr (is_complex<T>) return is_infinite(a.real) || is_infinite(a.imag);
  else if constexpr (std::is_integral_v<T>) return false;
  else return a == bound<T, true>() || a == bound<T, false>();
}

template <class T>
CT_DEVICE T conjugate(T a) {
  if constexpr (is_complex<T>) return {a.real, -a.imag};
  else return a;
}

template <bool Highest, class T>
CT_DEVICE T extreme(T a, T b) {
  return beats<Highest>(b, a) ? b : a;
}

template <bool Highest, class T>
CT_DEVICE T extreme_number(T a, T b) {
  return is_nan(b) ? a : is_nan(a) ? b : extreme<Highest>(a, b);
}

struct Simple {
  static constexpr int batch = BATCH, inputs = 3;
  using SmallComplex = Complex<float>;

  template <class T>
  static CT_DEVICE void apply(Operation operation, const T (&values)[MAX_INPUTS][batch],
                              T (&results)[batch]) {
#define CT_CASE(name, ...)                                                      \
  case Operation::name:                                                         \
    CT_EACH(u, batch) {                                                         \
      [[maybe_unused]] const T a = values[0][u], b = values[1][u], c = values[2][u]; \
      results[u] = __VA_ARGS__;                                                 \
    }                                                                           \
    return;
    if constexpr (std::is_integral_v<T>) {
      switch (operation) {
        CT_CASE(bitwise_and, a & b)
        CT_CASE(bitwise_or, a | b)
        CT_CASE(bitwise_xor, a ^ b)
        CT_CASE(invert, ~a)
        CT_CASE(left_shift, uint64_t(b) < 64 ? T(uint64_t(a) << b) : 0)
        CT_CASE(right_shift, uint64_t(b) < 64 ? a >> b : a >> 63 >> 1)
        default: break;
      }
    }
    switch (operation) {
      default:
      CT_CASE(positive, a)
      CT_CASE(negative, negate(a))
      CT_CASE(conjugate, conjugate(a))
      CT_CASE(add, add(a, b))
      CT_CASE(subtract, add(a, negate(b)))
      CT_CASE(multiply, multiply(a, b))
      CT_CASE(square, multiply(a, a))
      CT_CASE(minimum, extreme<false>(a, b))
      CT_CASE(maximum, extreme<true>(a, b))
      CT_CASE(fmin, extreme_number<false>(a, b))
      CT_CASE(fmax, extreme_number<true>(a, b))
      CT_CASE(clip, extreme<false>(extreme<true>(a, b), c))
      CT_CASE(where, is_true(a) ? b : c)
      CT_CASE(equal, truth<T>(equal(a, b)))
      CT_CASE(not_equal, truth<T>(!equal(a, b)))
      CT_CASE(less, truth<T>(less_equal(a, b) && !equal(a, b)))
      CT_CASE(less_equal, truth<T>(less_equal(a, b)))
      CT_CASE(greater, truth<T>(less_equal(b, a) && !equal(a, b)))
      CT_CASE(greater_equal, truth<T>(less_equal(b, a)))
      CT_CASE(logical_and, truth<T>(is_true(a) && is_true(b)))
      CT_CASE(logical_or, truth<T>(is_true(a) || is_true(b)))
      CT_CASE(logical_xor, truth<T>(is_true(a) != is_true(b)))
      CT_CASE(logical_not, truth<T>(!is_true(a)))
      CT_CASE(isnan, truth<T>(is_nan(a)))
      CT_CASE(isinf, truth<T>(is_infinite(a)))
      CT_CASE(isfinite, truth<T>(!is_nan(a) && !is_infinite(a)))
    }
#undef CT_CASE
  }
};

#define CT_ONE(name, kinds) +1
constexpr int SIMPLE_COUNT = 0 CT_SIMPLE_OPERATIONS(CT_ONE);
#undef CT_ONE

}  // namespace

void map(Operation operation, int dtype, const View& target, const CtCudaInput* inputs,
         int input_count, Workspace& workspace) {
  MapTask task{operation, dtype, product(target.shape, target.ndim), input_count, {}, {}};
  if (!task.count) return;
  View views[1 + MAX_INPUTS] = {target};
  for (int k = 0; k < input_count; ++k) views[1 + k] = inputs[k].view ? *inputs[k].view : target;
  sort_axes(views, 1 + input_count);
  const auto operand_of = [&](const View& view) {
    return MapOperand{
        {view.data, view.dtype}, Walk::over(view.ndim, view.shape, view.strides, workspace), {}};
  };
  task.target = operand_of(views[0]);
  for (int k = 0; k < input_count; ++k) {
    if (inputs[k].view) {
      task.inputs[k] = operand_of(views[1 + k]);
    } else {
      task.inputs[k].elements.dtype = inputs[k].dtype;
      memcpy(task.inputs[k].number, inputs[k].number, sizeof inputs[k].number);
    }
  }
  if (int(operation) < SIMPLE_COUNT) map_with<Simple>(task);
  else map_costly(task);
}

}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

const CtCudaOperation* ct_cuda_operations() {
#define CT_ENTRY(name, kinds) {#name, kinds},
  static const CtCudaOperation operations[] = {
      CT_SIMPLE_OPERATIONS(CT_ENTRY) CT_COSTLY_OPERATIONS(CT_ENTRY){nullptr, nullptr}};
#undef CT_ENTRY
  return operations;
}

int ct_cuda_map(int device, int operation, int dtype, const View* target, const CtCudaInput* inputs,
                int input_count) {
  return guarded(device, [&](Workspace& workspace) {
    map(Operation(operation), dtype, *target, inputs, input_count, workspace);
  });
}
