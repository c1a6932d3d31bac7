#include <algorithm>
#include <cmath>
#include <vector>

#include "pestle/audio.hpp"
#include "pestle/quantize.hpp"
#include "runtime/checks.hpp"

namespace pestle::audio {
namespace {

// Slaney's scale has 15 mels up to 1000 Hz, and then 27 for each factor of 6.4.
double to_mel(double hertz, bool is_htk) {
    if (is_htk) return 2595 * std::log10(1 + hertz / 700);
    return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * std::log(hertz / 1000) / std::log(6.4);
}

double to_hertz(double mel, bool is_htk) {
    if (is_htk) return 700 * (std::pow(10, mel / 2595) - 1);
    return mel < 15 ? mel * 1000 / 15 : 1000 * std::pow(6.4, (mel - 15) / 27);
}

}  // namespace

void mel_filters(const MelOptions& options, const Matrix& filters) {
    constexpr Check check("mel_filters");
    const double high = options.high != 0 ? options.high : options.sample_rate / 2;
    check.that(options.low >= 0 && options.low < high && high <= options.sample_rate / 2 &&
                   std::isfinite(options.sample_rate),
               "the frequencies go from ", options.low, " to ", high,
               "; expected a range within 0 to ", options.sample_rate / 2);
    check.that(options.frame_length >= 1, "the frame length is ", options.frame_length,
               "; expected at least 1");
    check.output("filters", filters);
    check.floats("filters", filters.dtype);
    check.shape("filters", filters, filters.rows, options.frame_length / 2 + 1);

    const double first = to_mel(options.low, options.is_htk);
    const double step =
        (to_mel(high, options.is_htk) - first) / static_cast<double>(filters.rows + 1);
    const auto edge = [&](Index number) {
        return to_hertz(first + step * static_cast<double>(number), options.is_htk);
    };
    std::vector<double> row(static_cast<std::size_t>(filters.cols));
    for (Index band = 0; band < filters.rows; ++band) {
        const double left = edge(band);
        const double peak = edge(band + 1);
        const double right = edge(band + 2);
        for (std::size_t k = 0; k < row.size(); ++k) {
            const double hertz = options.sample_rate * static_cast<double>(k) /
                                 static_cast<double>(options.frame_length);
            row[k] = std::max(0.0, std::min((hertz - left) / (peak - left),
                                            (right - hertz) / (right - peak))) *
                     (options.has_unit_area ? 2 / (right - left) : 1);
        }
        convert({row.data(), 1, filters.cols}, filters.block(band, 0, 1, filters.cols),
                &serial_executor());
    }
}

}  // namespace pestle::audio
