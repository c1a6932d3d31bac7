// Damaged packed weights are refused, or else read within their bytes.
#include <cstring>
#include <stdexcept>
#include <vector>

#include "pestle/pestle.hpp"

/// The first three bytes choose sound weights, and each further three change one of their bytes.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace pestle;
    if (size < 3) return 0;
    constexpr std::int64_t kRows = 3;
    static const std::vector<float> ones(1 << 16, 1);
    const PackedWeights sound({ones.data(), data[0] % 40, data[1]},
                              static_cast<Format>(data[2] % 6), &serial_executor());
    std::vector<std::uint8_t> bytes(sound.size());
    std::memcpy(bytes.data(), sound.data(), bytes.size());
    for (std::size_t n = 3; n + 3 <= size && n < std::size_t{3} * (2U + data[2] / 16U); n += 3) {
        const std::size_t place =
            data[n] < 64 ? data[n + 1] / 2 : bytes.size() * (data[n] * 256U + data[n + 1]) >> 16;
        bytes[place] = data[n + 2];
    }
    try {
        const PackedWeights weights = PackedWeights::view(bytes.data(), bytes.size());
        const std::int64_t outputs = weights.outputs();
        const std::int64_t inputs = weights.inputs();
        if (outputs > 1000 || inputs > 1000) return 0;
        std::vector<float> result(static_cast<std::size_t>(outputs * (inputs + kRows)));
        weights.dequantize({result.data(), outputs, inputs});
        linear({ones.data(), kRows, inputs}, weights, {result.data(), kRows, outputs},
               {.executor = &serial_executor()});
    } catch (const std::invalid_argument&) {
        return 0;
    }
    return 0;
}
