// Every compiled reducer. The loops of both devices are instantiated from this list.
//
// X(name, op, cell dtype, value dtype, reducer type). A statistic repeats its value dtype as its cell
// dtype. Where the sign makes no difference, signed integers use the unsigned entry. An op such as
// "serial sum" takes the place of "sum" under that summation.
#pragma once

#include "ctensor/exact.h"
#include "ctensor/host/one_call.h"
#include "ctensor/view.h"

#define CT_SCATTER_REDUCERS(X) \
  X(SetU8, "set", UINT8, UINT8, Set<uint8_t>) \
  X(SetU16, "set", UINT16, UINT16, Set<uint16_t>) \
  X(SetU32, "set", UINT32, UINT32, Set<uint32_t>) \
  X(SetU64, "set", UINT64, UINT64, Set<uint64_t>) \
  X(SetF16, "set", FLOAT16, FLOAT16, Set<Half>) \
  X(SetF32, "set", FLOAT32, FLOAT32, Set<float>) \
  X(SetF64, "set", FLOAT64, FLOAT64, Set<double>) \
  X(SetC64, "set", COMPLEX64, COMPLEX64, Set<Complex<float>>) \
  X(SetC128, "set", COMPLEX128, COMPLEX128, Set<Complex<double>>) \
  X(SumU8, "sum", UINT8, UINT8, Sum<uint8_t>) \
  X(SumU16, "sum", UINT16, UINT16, Sum<uint16_t>) \
  X(SumU32, "sum", UINT32, UINT32, Sum<uint32_t>) \
  X(SumU64, "sum", UINT64, UINT64, Sum<uint64_t>) \
  X(SumF16, "sum", FLOAT16, FLOAT16, Sum<Half>) \
  X(SumF32, "sum", FLOAT32, FLOAT32, Sum<float>) \
  X(SumF64, "sum", FLOAT64, FLOAT64, Sum<double>) \
  X(SumC64, "sum", COMPLEX64, COMPLEX64, Sum<Complex<float>>) \
  X(SumC128, "sum", COMPLEX128, COMPLEX128, Sum<Complex<double>>) \
  X(SumF16ByF32, "sum", FLOAT16, FLOAT32, Sum<Half, float>) \
  X(SumF16ByF64, "sum", FLOAT16, FLOAT64, Sum<Half, double>) \
  X(SumF32ByF64, "sum", FLOAT32, FLOAT64, Sum<float, double>) \
  X(SumC64ByC128, "sum", COMPLEX64, COMPLEX128, Sum<Complex<float>, Complex<double>>) \
  X(ProdU8, "prod", UINT8, UINT8, Prod<uint8_t>) \
  X(ProdU16, "prod", UINT16, UINT16, Prod<uint16_t>) \
  X(ProdU32, "prod", UINT32, UINT32, Prod<uint32_t>) \
  X(ProdU64, "prod", UINT64, UINT64, Prod<uint64_t>) \
  X(ProdF16, "prod", FLOAT16, FLOAT16, Prod<Half>) \
  X(ProdF32, "prod", FLOAT32, FLOAT32, Prod<float>) \
  X(ProdF64, "prod", FLOAT64, FLOAT64, Prod<double>) \
  X(ProdC64, "prod", COMPLEX64, COMPLEX64, Prod<Complex<float>>) \
  X(ProdC128, "prod", COMPLEX128, COMPLEX128, Prod<Complex<double>>) \
  X(ProdF16ByF32, "prod", FLOAT16, FLOAT32, Prod<Half, float>) \
  X(ProdF16ByF64, "prod", FLOAT16, FLOAT64, Prod<Half, double>) \
  X(ProdF32ByF64, "prod", FLOAT32, FLOAT64, Prod<float, double>) \
  X(ProdC64ByC128, "prod", COMPLEX64, COMPLEX128, Prod<Complex<float>, Complex<double>>) \
  X(MinI8, "min", INT8, INT8, Extreme<int8_t, false>) \
  X(MinI16, "min", INT16, INT16, Extreme<int16_t, false>) \
  X(MinI32, "min", INT32, INT32, Extreme<int32_t, false>) \
  X(MinI64, "min", INT64, INT64, Extreme<int64_t, false>) \
  X(MinU8, "min", UINT8, UINT8, Extreme<uint8_t, false>) \
  X(MinU16, "min", UINT16, UINT16, Extreme<uint16_t, false>) \
  X(MinU32, "min", UINT32, UINT32, Extreme<uint32_t, false>) \
  X(MinU64, "min", UINT64, UINT64, Extreme<uint64_t, false>) \
  X(MinF16, "min", FLOAT16, FLOAT16, Extreme<Half, false>) \
  X(MinF32, "min", FLOAT32, FLOAT32, Extreme<float, false>) \
  X(MinF64, "min", FLOAT64, FLOAT64, Extreme<double, false>) \
  X(MinC64, "min", COMPLEX64, COMPLEX64, Extreme<Complex<float>, false>) \
  X(MinC128, "min", COMPLEX128, COMPLEX128, Extreme<Complex<double>, false>) \
  X(MaxI8, "max", INT8, INT8, Extreme<int8_t, true>) \
  X(MaxI16, "max", INT16, INT16, Extreme<int16_t, true>) \
  X(MaxI32, "max", INT32, INT32, Extreme<int32_t, true>) \
  X(MaxI64, "max", INT64, INT64, Extreme<int64_t, true>) \
  X(MaxU8, "max", UINT8, UINT8, Extreme<uint8_t, true>) \
  X(MaxU16, "max", UINT16, UINT16, Extreme<uint16_t, true>) \
  X(MaxU32, "max", UINT32, UINT32, Extreme<uint32_t, true>) \
  X(MaxU64, "max", UINT64, UINT64, Extreme<uint64_t, true>) \
  X(MaxF16, "max", FLOAT16, FLOAT16, Extreme<Half, true>) \
  X(MaxF32, "max", FLOAT32, FLOAT32, Extreme<float, true>) \
  X(MaxF64, "max", FLOAT64, FLOAT64, Extreme<double, true>) \
  X(MaxC64, "max", COMPLEX64, COMPLEX64, Extreme<Complex<float>, true>) \
  X(MaxC128, "max", COMPLEX128, COMPLEX128, Extreme<Complex<double>, true>) \
  X(AndU8, "and", UINT8, UINT8, Bitwise<uint8_t, false>) \
  X(AndU16, "and", UINT16, UINT16, Bitwise<uint16_t, false>) \
  X(AndU32, "and", UINT32, UINT32, Bitwise<uint32_t, false>) \
  X(AndU64, "and", UINT64, UINT64, Bitwise<uint64_t, false>) \
  X(OrU8, "or", UINT8, UINT8, Bitwise<uint8_t, true>) \
  X(OrU16, "or", UINT16, UINT16, Bitwise<uint16_t, true>) \
  X(OrU32, "or", UINT32, UINT32, Bitwise<uint32_t, true>) \
  X(OrU64, "or", UINT64, UINT64, Bitwise<uint64_t, true>)

#define CT_STATISTIC_REDUCERS(X) \
  X(CountU64, "count", UINT64, UINT64, Count<uint64_t>) \
  X(CountF64, "count", FLOAT64, FLOAT64, Count<double>) \
  X(CountC128, "count", COMPLEX128, COMPLEX128, Count<Complex<double>>) \
  X(TruthU64, "truth", UINT64, UINT64, Truth<uint64_t>) \
  X(TruthF64, "truth", FLOAT64, FLOAT64, Truth<double>) \
  X(TruthC128, "truth", COMPLEX128, COMPLEX128, Truth<Complex<double>>) \
  X(FirstU64, "first", UINT64, UINT64, Pick<uint64_t, FIRST>) \
  X(FirstF64, "first", FLOAT64, FLOAT64, Pick<double, FIRST>) \
  X(FirstC128, "first", COMPLEX128, COMPLEX128, Pick<Complex<double>, FIRST>) \
  X(LastU64, "last", UINT64, UINT64, Pick<uint64_t, LAST>) \
  X(LastF64, "last", FLOAT64, FLOAT64, Pick<double, LAST>) \
  X(LastC128, "last", COMPLEX128, COMPLEX128, Pick<Complex<double>, LAST>) \
  X(ArgMinI64, "argmin", INT64, INT64, Pick<int64_t, LOWEST>) \
  X(ArgMinU64, "argmin", UINT64, UINT64, Pick<uint64_t, LOWEST>) \
  X(ArgMinF64, "argmin", FLOAT64, FLOAT64, Pick<double, LOWEST>) \
  X(ArgMinC128, "argmin", COMPLEX128, COMPLEX128, Pick<Complex<double>, LOWEST>) \
  X(ArgMaxI64, "argmax", INT64, INT64, Pick<int64_t, HIGHEST>) \
  X(ArgMaxU64, "argmax", UINT64, UINT64, Pick<uint64_t, HIGHEST>) \
  X(ArgMaxF64, "argmax", FLOAT64, FLOAT64, Pick<double, HIGHEST>) \
  X(ArgMaxC128, "argmax", COMPLEX128, COMPLEX128, Pick<Complex<double>, HIGHEST>) \
  X(MeanF64, "mean", FLOAT64, FLOAT64, Mean<double>) \
  X(MeanC128, "mean", COMPLEX128, COMPLEX128, Mean<Complex<double>>) \
  X(IntegerMeanI64, "integer mean", INT64, INT64, IntegerMean<int64_t>) \
  X(IntegerMeanU64, "integer mean", UINT64, UINT64, IntegerMean<uint64_t>) \
  X(MomentsI64, "moments", INT64, INT64, ShiftedMoments<int64_t>) \
  X(MomentsU64, "moments", UINT64, UINT64, ShiftedMoments<uint64_t>) \
  X(MomentsF64, "moments", FLOAT64, FLOAT64, Moments<double>) \
  X(MomentsC128, "moments", COMPLEX128, COMPLEX128, Moments<Complex<double>>) \
  X(LogSumExpF64, "logsumexp", FLOAT64, FLOAT64, LogSumExp<double>) \
  X(LogSumExpC128, "logsumexp", COMPLEX128, COMPLEX128, LogSumExp<Complex<double>>) \
  X(ScaledProdF64, "scaled prod", FLOAT64, FLOAT64, ScaledProd<double>) \
  X(ScaledProdC128, "scaled prod", COMPLEX128, COMPLEX128, ScaledProd<Complex<double>>) \
  X(SummaryF64, "summary", FLOAT64, FLOAT64, Summary)

// Only the CPU runs these, and their states end with the call.
#define CT_ONE_CALL_REDUCERS(X) \
  X(CentredSummaryF64, "centred summary", FLOAT64, FLOAT64, CentredSummary) \
  X(RangeF64, "range", FLOAT64, FLOAT64, Range) \
  X(MarkedMinF64, "marked min", FLOAT64, FLOAT64, MarkedExtreme<false>) \
  X(MarkedMaxF64, "marked max", FLOAT64, FLOAT64, MarkedExtreme<true>) \
  X(NanMinF32, "nanmin", FLOAT32, FLOAT32, NanExtreme<float, false>) \
  X(NanMinF64, "nanmin", FLOAT64, FLOAT64, NanExtreme<double, false>) \
  X(NanMaxF32, "nanmax", FLOAT32, FLOAT32, NanExtreme<float, true>) \
  X(NanMaxF64, "nanmax", FLOAT64, FLOAT64, NanExtreme<double, true>)

#define CT_EXACT_REDUCERS(X) \
  X(ExactSumI64, "exact sum", INT64, INT64, exact::Sum<double, int64_t>) \
  X(ExactSumU64, "exact sum", UINT64, UINT64, exact::Sum<double, uint64_t>) \
  X(ExactSumF64, "exact sum", FLOAT64, FLOAT64, exact::Sum<double>) \
  X(ExactSumC128, "exact sum", COMPLEX128, COMPLEX128, exact::Sum<Complex<double>>) \
  X(ExactSumC128ByI64, "exact sum", COMPLEX128, INT64, exact::Sum<Complex<double>, int64_t>) \
  X(ExactSumC128ByU64, "exact sum", COMPLEX128, UINT64, exact::Sum<Complex<double>, uint64_t>) \
  X(ExactCompactF64, "exact compact sum", FLOAT64, FLOAT64, exact::CompactSum<double>) \
  X(ExactMeanF64, "exact weighted mean", FLOAT64, FLOAT64, exact::Sum<double, double, true>) \
  X(ExactMeanC128, "exact weighted mean", COMPLEX128, COMPLEX128, \
    exact::Sum<Complex<double>, Complex<double>, true>) \
  X(ExactMomentsI64, "exact moments", INT64, INT64, exact::Moments<double, int64_t>) \
  X(ExactMomentsU64, "exact moments", UINT64, UINT64, exact::Moments<double, uint64_t>) \
  X(ExactMomentsF64, "exact moments", FLOAT64, FLOAT64, exact::Moments<double>) \
  X(ExactMomentsC128, "exact moments", COMPLEX128, COMPLEX128, exact::Moments<Complex<double>>) \
  X(ExactWeightedF64, "exact weighted moments", FLOAT64, FLOAT64, exact::Moments<double, double, true>) \
  X(ExactWeightedC128, "exact weighted moments", COMPLEX128, COMPLEX128, \
    exact::Moments<Complex<double>, Complex<double>, true>)

// Those of both devices, and those of the CPU.
#define CT_REDUCERS(X) CT_SCATTER_REDUCERS(X) CT_STATISTIC_REDUCERS(X)
#define CT_ALL_REDUCERS(X) CT_REDUCERS(X) CT_ONE_CALL_REDUCERS(X) CT_EXACT_REDUCERS(X)

namespace ct {

#define CT_ALIAS(name, op, cell, value, ...) using name = __VA_ARGS__;
CT_ALL_REDUCERS(CT_ALIAS)
#undef CT_ALIAS

enum ReducerId : int {
#define CT_ID(name, ...) name##Id,
  CT_ALL_REDUCERS(CT_ID)
#undef CT_ID
  REDUCER_COUNT
};

enum ResultId : int {
#define CT_ID(name) name##Result,
  CT_RESULTS(CT_ID)
#undef CT_ID
  RESULT_COUNT
};

inline constexpr const char* RESULT_NAMES[] = {
#define CT_NAME(name) #name,
    CT_RESULTS(CT_NAME)
#undef CT_NAME
};

// A reducer's traits, for code that has only its id.
struct ReducerInfo {
  const char* op;
  int cell_dtype;
  int value_dtype;
  int64_t state_size;
  int order;
  int action;
  bool in_cell;
  bool keeps_position;
  bool reports_overflow;
  bool spills;
  int8_t result_dtypes[RESULT_COUNT];  // -1 for a result that it does not offer
};

template <class R, class As>
constexpr int8_t result_dtype() {
  if constexpr (offers<R, As>) return dtype_code<ResultOf<R, As>>;
  else return -1;
}

template <class R>
constexpr ReducerInfo info_of(const char* op, int cell_dtype, int value_dtype) {
  static_assert(R::spills || sizeof(typename R::State) <= MAX_STATE_BYTES);
  static_assert(R::in_cell || sizeof(typename R::State) % 8 == 0, "tables are stored as words");
#define CT_DTYPE(name) result_dtype<R, as::name>(),
  return {op, cell_dtype, value_dtype, sizeof(typename R::State), R::order, R::action, R::in_cell,
          R::keeps_position, R::reports_overflow, R::spills, {CT_RESULTS(CT_DTYPE)}};
#undef CT_DTYPE
}

inline constexpr ReducerInfo REDUCERS[] = {
#define CT_INFO(name, op, cell, value, ...) info_of<name>(op, cell, value),
    CT_ALL_REDUCERS(CT_INFO)
#undef CT_INFO
};

}  // namespace ct
