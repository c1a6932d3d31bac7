// Running a test on every instruction set and kind of executor.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "pestle/pestle.hpp"
#include "reference.hpp"
#include "test_matrix.hpp"

namespace pestle::test {

/// Calls `body` on each instruction set that this CPU runs, until one fails.
template <class Body>
void on_every_isa(const Body& body) {
    const std::string original = isa();
    for (const std::string& name : supported_isas()) {
        SCOPED_TRACE(name);
        set_isa(name);
        if (!::testing::Test::HasFailure()) body();
    }
    set_isa(original);
}

/// Calls `body(random)` with `count` seeds, until one fails. PESTLE_TEST_PERCENT scales the count.
template <class Body>
void for_seeds(int count, const Body& body) {
    if (const char* percent = std::getenv("PESTLE_TEST_PERCENT"))
        count = count * std::stoi(percent) / 100 + 1;
    for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Random random(static_cast<std::uint64_t>(seed));
        body(random);
    }
}

/// Claims several threads at no cost, and then runs its workers one by one, last first.
class OneByOneExecutor final : public Executor {
public:
    explicit OneByOneExecutor(int workers) : workers_(workers) {}

    [[nodiscard]] int concurrency() const override { return workers_; }
    [[nodiscard]] double overhead_ns() const override { return 0; }

    void run(int workers, Work work, void* context) override {
        ++runs;
        while (workers-- > 0) work(context, workers);
    }

    int runs = 0;

private:
    int workers_;
};

inline Executor* any_executor(Random& random) {
    static OneByOneExecutor three(3);
    return random.pick<Executor*>({nullptr, &serial_executor(), &three});
}

struct Shape {
    Index m;
    Index n;
    Index k;
};

/// Mostly small, and sometimes past the size of a block along one axis or two.
inline Shape any_shape(Random& random, Index long_k) {
    Shape shape{random.between(1, 14), random.between(1, 140), random.between(1, 150)};
    switch (random.between(0, 11)) {
        case 0: shape.m = random.between(190, 400); break;
        case 1: shape.n = random.between(500, 700); break;
        case 2: shape.k += long_k; break;
        case 3: shape = {random.between(1, 3), random.between(520, 600), long_k + shape.k}; break;
        case 4: shape = {random.between(100, 200), random.between(1, 20), long_k + shape.k}; break;
        case 5: shape = {shape.m, 16 * random.between(1, 12), 4 * shape.k}; break;
        case 6: *random.pick({&shape.m, &shape.n, &shape.k}) = 0; break;
        default: break;
    }
    return shape;
}

/// Whether `body` throws std::invalid_argument with `text` in its message.
template <class Body>
::testing::AssertionResult refuses(const std::string& text, const Body& body) {
    try {
        body();
    } catch (const std::invalid_argument& error) {
        if (std::string(error.what()).find(text) != std::string::npos) {
            return ::testing::AssertionSuccess();
        }
        return ::testing::AssertionFailure() << "the message is: " << error.what();
    }
    return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace pestle::test
