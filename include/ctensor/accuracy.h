// How long a sum may run in single precision, on either device.
#pragma once

namespace ct {

// A sum of a cell and n updates rounds at most n times in any order, each time by at most 2^-24 of
// abs(cell) + sum(abs(updates)). Converting a value and a weight and multiplying them cost under 5
// such roundings more, complex ones too. 165 * 2^-24 is below 1e-5, which is the promised bound.
// It also holds for sums of n updates each that are added in float64, and rounded once more.
constexpr int MOST_ADDITIONS = 160;

}  // namespace ct
