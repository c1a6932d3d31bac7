// The optimizers, each as a rule for one row. This file includes nothing, so that a compiler with
// no headers can take it.
//
// A rule sees its row through a Row, whose Value is some of the row's columns at a position `at`:
//     weights(at), gradient(at), state(n, at), set_state(n, at, value)
//     row_state(n), set_row_state(n, value)    a state with one number for the row
//     spare(at), set_spare(at, value)          room for one more row, after the gradient is used
//     sum(term), mean(term)                    of term(at) over the row, in every column
//     for_each(action)                         calls action(at) over the row
//     descend(change)                          weights(at) = keep * weights(at) - change(at)
//     terms                                    its StepTerms<Value>
// `square_root`, `positive_or(test, value, otherwise)` and the four operators work on a Value.
#pragma once

namespace pestle::rules {

/// The numbers of one step. L2 decay is already in the gradient.
template <class Value>
struct StepTerms {
    Value one;
    Value rate;
    Value epsilon;
    Value keep;  ///< What decoupled decay leaves of a weight.
    /// Decay that LAMB and LARS apply themselves, because it enters their trust ratios.
    Value inner_decay;
    Value trust;
    Value beta[2];
    Value beta_complement[2];
    Value correction[2];  ///< 1 / (1 - beta^step)
};

struct UpdateRule {
    StepTerms<float> terms;
    float l2_decay;
    float max_norm;
    bool rounds_at_random;
};

/// What pruning leaves of an id's utility. It stops short of the subnormals, which are slow.
PESTLE_INLINE float decay_utility(float utility) {
    return utility > 1e-30F ? utility * 0.98F : 0;
}

enum class State : unsigned char { none, row, columns };

template <class Value>
PESTLE_INLINE Value square(Value value) {
    return value * value;
}

#define PESTLE_AT(expression) [&](auto at) PESTLE_INLINE_LAMBDA { return expression; }

struct Sgd {
    static constexpr State kStates[2] = {State::none, State::none};

    template <class Row>
    PESTLE_INLINE static void apply(Row& row) {
        row.descend(PESTLE_AT(row.terms.rate * row.gradient(at)));
    }
};

struct Adagrad {
    static constexpr State kStates[2] = {State::columns, State::none};

    template <class Row>
    PESTLE_INLINE static void apply(Row& row) {
        row.descend([&](auto at) PESTLE_INLINE_LAMBDA {
            const auto gradient = row.gradient(at);
            const auto squares = row.state(0, at) + square(gradient);
            row.set_state(0, at, squares);
            return row.terms.rate * gradient / (square_root(squares) + row.terms.epsilon);
        });
    }
};

struct RowwiseAdagrad {
    static constexpr State kStates[2] = {State::row, State::none};

    template <class Row>
    PESTLE_INLINE static void apply(Row& row) {
        const auto squares = row.row_state(0) + row.mean(PESTLE_AT(square(row.gradient(at))));
        row.set_row_state(0, squares);
        const auto rate = row.terms.rate / (square_root(squares) + row.terms.epsilon);
        row.descend(PESTLE_AT(rate * row.gradient(at)));
    }
};

/// The moments that Adam and LAMB share. `kSecond` says how the second one is kept.
template <State kSecond, class Row>
class Moments {
public:
    PESTLE_INLINE explicit Moments(Row& row) : row_(row) {
        if constexpr (kSecond == State::row) {
            const auto second =
                blend(1, row.row_state(1), row.mean(PESTLE_AT(square(row.gradient(at)))));
            row.set_row_state(1, second);
            factor_ = row.terms.correction[0] / spread(second);
        }
    }

    /// Takes in the gradient at some columns, and returns the direction of their step.
    template <class At>
    [[nodiscard]] PESTLE_INLINE typename Row::Value advance(At at) const {
        const auto gradient = row_.gradient(at);
        const auto first = blend(0, row_.state(0, at), gradient);
        row_.set_state(0, at, first);
        if constexpr (kSecond == State::row) {
            return first * factor_;
        } else {
            const auto second = blend(1, row_.state(1, at), square(gradient));
            row_.set_state(1, at, second);
            return first * row_.terms.correction[0] / spread(second);
        }
    }

private:
    using Value = typename Row::Value;

    [[nodiscard]] PESTLE_INLINE Value blend(int moment, Value old, Value latest) const {
        return row_.terms.beta[moment] * old + row_.terms.beta_complement[moment] * latest;
    }
    [[nodiscard]] PESTLE_INLINE Value spread(Value second) const {
        return square_root(second * row_.terms.correction[1]) + row_.terms.epsilon;
    }

    Row& row_;
    Value factor_{};
};

template <State kSecond>
struct Adam {
    static constexpr State kStates[2] = {State::columns, kSecond};

    template <class Row>
    PESTLE_INLINE static void apply(Row& row) {
        const Moments<kSecond, Row> moments(row);
        row.descend(PESTLE_AT(row.terms.rate * moments.advance(at)));
    }
};

/// A row of zeros, or one with no direction, has a trust ratio of 1.
template <State kSecond>
struct Lamb {
    static constexpr State kStates[2] = {State::columns, kSecond};

    template <class Row>
    PESTLE_INLINE static void apply(Row& row) {
        const Moments<kSecond, Row> moments(row);
        const auto length = square_root(row.sum([&](auto at) PESTLE_INLINE_LAMBDA {
            const auto direction = moments.advance(at) + row.terms.inner_decay * row.weights(at);
            row.set_spare(at, direction);
            return square(direction);
        }));
        const auto norm = square_root(row.sum(PESTLE_AT(square(row.weights(at)))));
        const auto rate =
            row.terms.rate *
            positive_or(norm, positive_or(length, norm / length, row.terms.one), row.terms.one);
        row.descend(PESTLE_AT(rate * row.spare(at)));
    }
};

/// With the same guard as Lamb.
struct Lars {
    static constexpr State kStates[2] = {State::columns, State::none};

    template <class Row>
    PESTLE_INLINE static void apply(Row& row) {
        const auto& terms = row.terms;
        const auto norm = square_root(row.sum(PESTLE_AT(square(row.weights(at)))));
        const auto length =
            square_root(row.sum(PESTLE_AT(square(row.gradient(at))))) + terms.inner_decay * norm;
        const auto rate =
            terms.rate * positive_or(norm,
                                     positive_or(length, terms.trust * norm / length, terms.one),
                                     terms.one);
        row.descend([&](auto at) PESTLE_INLINE_LAMBDA {
            const auto velocity = terms.beta[0] * row.state(0, at) +
                                  rate * (row.gradient(at) + terms.inner_decay * row.weights(at));
            row.set_state(0, at, velocity);
            return velocity;
        });
    }
};

/// Only gathers the gradient.
struct None {
    static constexpr State kStates[2] = {State::columns, State::none};

    template <class Row>
    PESTLE_INLINE static void apply(Row& row) {
        row.for_each(PESTLE_AT(row.set_state(0, at, row.state(0, at) + row.gradient(at))));
    }
};

#undef PESTLE_AT

template <class... Rules>
struct List {};

/// In the order of pestle::Optimizer.
using All = List<Sgd, Adagrad, RowwiseAdagrad, Adam<State::columns>, Adam<State::row>,
                 Lamb<State::columns>, Lamb<State::row>, Lars, None>;

}  // namespace pestle::rules
