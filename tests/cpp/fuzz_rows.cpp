// Any bytes are refused, or else read within bounds, as rows of every format and as MX4.
#include <stdexcept>
#include <vector>

#include "pestle/pestle.hpp"

namespace {

template <class Body>
void attempt(const Body& body) {
    try {
        body();
    } catch (const std::invalid_argument&) {
        return;
    }
}

}  // namespace

/// The first eight bytes describe the rows and a bag.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace pestle;
    constexpr std::size_t kHeader = 8;
    if (size < kHeader) return 0;
    const RowSpec spec{static_cast<RowFormat>(data[0] % 8), data[1] % 100,
                       static_cast<RowLayout>(data[2] % 5), 4 + data[3] % 3, data[4] % 20};
    const auto rows_of = [&](std::int64_t bytes) {
        const auto count = static_cast<std::int64_t>(size - kHeader) / (bytes > 0 ? bytes : 1);
        return ConstMatrix(data + size - count * bytes, count, bytes);
    };
    std::vector<float> values(size * 100);
    attempt([&] {
        const ConstMatrix rows = rows_of(mx4_bytes(spec.width));
        decode_mx4(rows, {values.data(), rows.rows, spec.width}, &serial_executor());
    });
    attempt([&] {
        const ConstMatrix rows = rows_of(row_bytes(spec));
        decode_rows(rows, spec, {values.data(), rows.rows, spec.width}, &serial_executor());
        const std::vector<std::int32_t> ids{data[5] % 8, data[6] % 8 - 1,
                                            static_cast<std::int32_t>(rows.rows) - 1};
        const std::vector<std::int32_t> offsets{0, data[7] % 5, 3};
        lookup_bags(
            TableView{rows, spec}, ids, offsets, {values.data(), 2, spec.width},
            {.pooling = static_cast<Pooling>(data[7] / 86), .executor = &serial_executor()});
    });
    return 0;
}
