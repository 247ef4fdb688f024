// Element-wise operations. There is one kernel for each type that they compute in, and it picks the
// operation at run time: a branch that a whole warp takes costs little beside the memory traffic.
#pragma once

#include "ctensor/cuda/elements.h"

// X(NumPy's name, the dtype kinds that it can compute in). These are a few instructions each.
#define CT_SIMPLE_OPERATIONS(X)                                                                  \
  X(positive, "biufc") X(negative, "iufc") X(conjugate, "iufc") X(add, "biufc")                  \
  X(subtract, "iufc") X(multiply, "biufc") X(square, "iufc") X(minimum, "biufc")                 \
  X(maximum, "biufc") X(fmin, "biufc") X(fmax, "biufc") X(clip, "biufc") X(where, "biufc")       \
  X(equal, "biufc") X(not_equal, "biufc") X(less, "biufc") X(less_equal, "biufc")                \
  X(greater, "biufc") X(greater_equal, "biufc") X(logical_and, "biufc") X(logical_or, "biufc")   \
  X(logical_xor, "biufc") X(logical_not, "biufc") X(isnan, "biufc") X(isinf, "biufc")            \
  X(isfinite, "biufc") X(bitwise_and, "biu") X(bitwise_or, "biu") X(bitwise_xor, "biu")          \
  X(invert, "iu") X(left_shift, "iu") X(right_shift, "iu")

#define CT_COSTLY_OPERATIONS(X)                                                                  \
  X(absolute, "biufc") X(sign, "iufc") X(divide, "fc") X(reciprocal, "fc") X(power, "iufc")      \
  X(floor_divide, "iuf") X(remainder, "iuf") X(fmod, "iuf") X(floor, "biuf") X(ceil, "biuf")     \
  X(trunc, "biuf") X(rint, "fc") X(sqrt, "fc") X(cbrt, "f") X(exp, "fc") X(exp2, "f")            \
  X(expm1, "f") X(log, "fc") X(log2, "f") X(log10, "f") X(log1p, "f") X(logaddexp, "f")          \
  X(sin, "fc") X(cos, "fc") X(tan, "f") X(arcsin, "f") X(arccos, "f") X(arctan, "f")             \
  X(arctan2, "f") X(sinh, "f") X(cosh, "f") X(tanh, "f") X(arcsinh, "f") X(arccosh, "f")         \
  X(arctanh, "f") X(hypot, "f") X(copysign, "f") X(signbit, "f") X(deg2rad, "f") X(rad2deg, "f")

namespace ct::gpu {

enum class Operation : int {
#define CT_NAME(name, kinds) name,
  CT_SIMPLE_OPERATIONS(CT_NAME) CT_COSTLY_OPERATIONS(CT_NAME)
#undef CT_NAME
};

constexpr int MAX_INPUTS = 3;

struct MapOperand {
  Elements elements;  // without data, the operand is `number`
  Walk walk;
  alignas(8) char number[16];
};

struct MapTask {
  Operation operation;
  int dtype;
  int64_t count;
  int input_count;
  MapOperand target, inputs[MAX_INPUTS];
};

template <class T, class Compute>
struct Map {
  static constexpr int N = Compute::batch;
  MapTask task;
  T numbers[MAX_INPUTS];

  CT_DEVICE void operator()(int64_t thread) const {
    const Batch<N> batch(thread, task.count);
    T values[MAX_INPUTS][N];
    CT_EACH(k, Compute::inputs) {
      if (task.inputs[k].elements.data) {
        int64_t at[N] = {};
        task.inputs[k].walk.advance(batch.items, at);
        task.inputs[k].elements.load(at, values[k]);
      } else {
        CT_EACH(u, N) values[k][u] = numbers[k];
      }
    }
    T results[N];
    int64_t at[N] = {};
    Compute::apply(task.operation, values, results);
    task.target.walk.advance(batch.items, at);
    task.target.elements.store(at, batch.live, results);
  }
};

template <class T>
T number_as(const MapOperand& operand) {
  switch (operand.elements.dtype) {
#define CT_CASE(code, type) \
  case code: return convert<T>(*reinterpret_cast<const type*>(operand.number));
    CT_DTYPES(CT_CASE)
#undef CT_CASE
  }
  throw Failure{CT_CUDA_INTERNAL_ERROR};
}

template <class T, class Compute>
void map_as(const MapTask& task) {
  Map<T, Compute> body{task, {}};
  for (int k = 0; k < task.input_count; ++k) {
    if (!task.inputs[k].elements.data) body.numbers[k] = number_as<T>(task.inputs[k]);
  }
  launch(Batch<Compute::batch>::threads_for(task.count), body);
}

// Small integers compute in 64 bits and wrap when stored. Halves compute as floats, as in NumPy.
template <class Compute>
void map_with(const MapTask& task) {
  switch (task.dtype) {
    case UINT64: return map_as<uint64_t, Compute>(task);
    case BFLOAT16:
    case FLOAT16:
    case FLOAT32: return map_as<float, Compute>(task);
    case FLOAT64: return map_as<double, Compute>(task);
    case COMPLEX64: return map_as<typename Compute::SmallComplex, Compute>(task);
    case COMPLEX128: return map_as<Complex<double>, Compute>(task);
    default: return map_as<int64_t, Compute>(task);
  }
}

void map_costly(const MapTask& task);

void map(Operation operation, int dtype, const View& target, const CtCudaInput* inputs,
         int input_count, Workspace& workspace);

}  // namespace ct::gpu
