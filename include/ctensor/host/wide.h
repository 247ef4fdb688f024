// CT_WIDEST_512(f) is CT_WIDEST(f), or `f` compiled for AVX-512 where the processor has it. It pays
// in loops that narrow their lanes, which takes AVX2 five shuffles and AVX-512 one.
#pragma once

#include "ctensor/host/loop.h"

#if defined(__GNUC__) && defined(__x86_64__)
namespace ct {

template <auto function, class... Arguments>
__attribute__((target("avx512f,avx512vl,avx512dq,avx512bw"), flatten)) auto with_avx512(
    Arguments... arguments) {
  return function(arguments...);
}

// VBMI2 rules out the early processors, which lower their clock for these instructions.
template <auto function, class Result, class... Arguments>
auto widest_512(Result (*plain)(Arguments...)) -> Result (*)(Arguments...) {
  if (__builtin_cpu_supports("avx512vbmi2")) return with_avx512<function, Arguments...>;
  return widest<function>(plain);
}

}  // namespace ct
#define CT_WIDEST_512(function) ct::widest_512<function>(function)
#else
#define CT_WIDEST_512(function) (function)
#endif
