// The formulas of the cells. This file includes nothing, so that a compiler with no headers can
// take it. `sigmoid`, `hyperbolic_tangent`, +, - and * work on a Value.
//
// Beside its output, a cell carries one value from frame to frame. `input(gate)` and `hidden(gate)`
// give the two products with their biases. `save(n, value)` keeps a value for `back`, and returns
// it.
#pragma once

namespace pestle::cells {

inline constexpr int kSaved = 5;

/// Carries the cell state.
struct Lstm {
    static constexpr int kGates = 4;
    /// Whether the gradients of the two products are the same.
    static constexpr bool kSharesGradient = true;

    template <class Value, class Product, class Save>
    PESTLE_INLINE static Value step(const Product& input, const Product& hidden, Value& carried,
                                    const Save& save) {
        const Value in = save(0, sigmoid(input(0) + hidden(0)));
        const Value added = in * save(2, hyperbolic_tangent(input(2) + hidden(2)));
        const Value forget = save(1, sigmoid(input(1) + hidden(1)));
        carried = forget * save(4, carried) + added;
        const Value out = save(3, sigmoid(input(3) + hidden(3)));
        return out * hyperbolic_tangent(carried);
    }

    /// Every argument but `saved` is a gradient.
    template <class Value>
    PESTLE_INLINE static void back(const Value (&saved)[kSaved], Value output, Value& carried,
                                   Value (&input)[kGates], Value (& /*hidden*/)[kGates]) {
        const auto& [in, forget, candidate, out, before] = saved;
        const Value squashed = hyperbolic_tangent(forget * before + in * candidate);
        const Value state = carried + output * out * tangent_slope(squashed);
        input[0] = state * candidate * sigmoid_slope(in);
        input[1] = state * before * sigmoid_slope(forget);
        input[2] = state * in * tangent_slope(candidate);
        input[3] = output * squashed * sigmoid_slope(out);
        carried = state * forget;
    }
};

/// Carries a copy of its output.
struct Gru {
    static constexpr int kGates = 3;
    static constexpr bool kSharesGradient = false;

    template <class Value, class Product, class Save>
    PESTLE_INLINE static Value step(const Product& input, const Product& hidden, Value& carried,
                                    const Save& save) {
        const Value reset = save(0, sigmoid(input(0) + hidden(0)));
        const Value candidate = save(2, hyperbolic_tangent(input(2) + reset * save(3, hidden(2))));
        const Value update = save(1, sigmoid(input(1) + hidden(1)));
        return carried = candidate + update * (save(4, carried) - candidate);
    }

    template <class Value>
    PESTLE_INLINE static void back(const Value (&saved)[kSaved], Value output, Value& carried,
                                   Value (&input)[kGates], Value (&hidden)[kGates]) {
        const auto& [reset, update, candidate, recalled, before] = saved;
        const Value state = output + carried;
        carried = state * update;
        input[2] = (state - carried) * tangent_slope(candidate);
        hidden[2] = input[2] * reset;
        hidden[1] = input[1] = state * (before - candidate) * sigmoid_slope(update);
        hidden[0] = input[0] = input[2] * recalled * sigmoid_slope(reset);
    }
};

}  // namespace pestle::cells
