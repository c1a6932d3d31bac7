// The fronts of row codecs and lookups on the GPU.
#include <map>

#include "cuda/batch.hpp"

namespace pestle::cuda {
namespace {

/// Whether each thread's columns are whole, and can be read in one instruction.
bool has_aligned_rows(const Part& part, RowCodec codec) {
    constexpr Index kPieceBytes[kRowCodecs] = {16, 8, 8, 4, 4, 2, 1, 4};
    const Index piece = kPieceBytes[static_cast<int>(codec)];
    const Index rows = reinterpret_cast<std::intptr_t>(part.table) | part.stride;
    const bool has_aligned_scaling = codec < RowCodec::int8 || (rows | part.scaling) % 4 == 0;
    return part.width % kThreadColumns == 0 && (rows | part.codes) % piece == 0 &&
           has_aligned_scaling;
}

}  // namespace

DeviceBatch::DeviceBatch(const Check& check, Features features, ConstIndices ids,
                         ConstIndices offsets, const LookupOptions& options, const BatchRows& rows,
                         const Index* numbers) {
    const BatchShape shape(check, features, ids, offsets, options.batch_sizes, rows);
    check_lookup_weights(check, options, features.count, ids.size);
    check.that(offsets.size != 1 || ids.size == 0, "there are ", ids.size,
               " ids and no bags; expected offsets that end at the number of ids");
    const bool has_weights = is_given(options.weights);
    bags = {.ids = integers(check, "ids", ids),
            .offsets = offsets.size != 0 ? integers(check, "offsets", offsets) : Integers{},
            .weights = has_weights ? float_rows(check, "weights", options.weights) : FloatRows{},
            .positional_weights = has_weights && options.positional ? options.weights.cols : -1,
            .is_pooled = rows.is_pooled,
            .is_mean = rows.is_pooled && options.pooling == Pooling::mean,
            .allow_pruned = options.allow_pruned,
            .floats_type = float_rows(check, rows.name, rows.matrix).type};
    if (options.weights.rows == 1) bags.weights.stride = 0;

    for (const BatchShape::Part& part : shape.parts()) {
        const TableView& table = features.tables[part.feature];
        const FloatRows floats = float_rows(check, rows.name, part.rows);
        const RowPlan& plan = part.plan;
        const auto narrow = [](Index value) { return static_cast<std::int32_t>(value); };
        parts.push_back({part.first_bag, part.bags, floats.first, floats.stride,
                         table.bytes.at(0, 0), table.bytes.row_stride, table.bytes.rows,
                         table.remap.size != 0 ? integers(check, "remap", table.remap) : Integers{},
                         table.padding_id.value_or(0), narrow(plan.width), narrow(plan.codes),
                         narrow(plan.scaling),
                         narrow(numbers != nullptr ? numbers[part.feature] : part.feature),
                         narrow(part.feature), static_cast<std::int8_t>(plan.exponent_bits),
                         static_cast<std::int8_t>(plan.exponent_bias),
                         table.padding_id.has_value()});
        codecs.push_back(plan.codec);
    }
}

void DeviceBatch::look_up(const Queue& queue, Pooling pooling) {
    bags.faults = queue.faults();
    const int mode = !bags.is_pooled           ? LookupJob::kRows
                     : pooling == Pooling::max ? LookupJob::kMaxima
                                               : LookupJob::kSums;
    std::map<int, std::vector<const Part*>> variants;
    for (std::size_t n = 0; n < parts.size(); ++n)
        variants[(2 * mode + (has_aligned_rows(parts[n], codecs[n]) ? 1 : 0)) * kRowCodecs +
                 static_cast<int>(codecs[n])]
            .push_back(&parts[n]);

    for (const auto& [variant, all] : variants) {
        for (Index first = 0; first < std::ssize(all); first += LookupJob::kMostParts) {
            LookupJob job{bags};
            Grid grid{1, lesser(LookupJob::kMostParts, std::ssize(all) - first)};
            for (Index n = 0; n < grid.layers; ++n) {
                const Part& part = job.parts[n] = *all.data()[first + n];
                // Only the device knows how the ids are shared among the parts.
                const Index rows =
                    bags.is_pooled ? part.bags : ceil_div(bags.ids.size, std::ssize(parts));
                grid.threads = greater(grid.threads, rows * ceil_div(part.width, kThreadColumns));
            }
            queue.launch(job, grid, variant);
        }
    }
}

void lookup_bags(Features features, ConstIndices ids, ConstIndices offsets, const Matrix& out,
                 const LookupOptions& options, const Stream& stream) {
    constexpr Check check("lookup_bags");
    check.that(options.pooling <= Pooling::max, "the pooling is unknown");
    check.output("out", out);
    DeviceBatch(check, features, ids, offsets, options, {"out", out, true})
        .look_up(Queue(stream), options.pooling);
}

void lookup_rows(Features features, ConstIndices ids, ConstIndices offsets, const Matrix& out,
                 const LookupOptions& options, const Stream& stream) {
    constexpr Check check("lookup_rows");
    check.that(options.weights.empty(), "there are weights; expected none without pooling");
    check.output("out", out);
    DeviceBatch(check, features, ids, offsets, options, {"out", out, false})
        .look_up(Queue(stream), options.pooling);
}

void decode_rows(const ConstMatrix& bytes, const RowSpec& spec, const Matrix& values,
                 const Stream& stream) {
    constexpr Check check("decode_rows");
    check_row_pair(check, values, bytes, spec.width, plan_row(check, spec).bytes);
    check.output("values", values);
    const Index unread = 0;
    DeviceBatch batch(check, TableView{bytes, spec}, {&unread, bytes.rows}, {}, {},
                      {"values", values, false});
    batch.bags.ids.data = nullptr;
    batch.look_up(Queue(stream), Pooling::sum);
}

void encode_rows(const ConstMatrix& values, const RowSpec& spec, const Matrix& bytes,
                 const Stream& stream) {
    constexpr Check check("encode_rows");
    const RowPlan plan = plan_row(check, spec);
    check_row_pair(check, values, bytes, plan.width, plan.bytes);
    check.output("bytes", bytes);
    const FloatRows source = float_rows(check, "values", values);
    const Queue queue(stream);
    queue.launch(EncodeJob{source, values.rows, plan, spec.layout, bytes.at(0, 0), bytes.row_stride,
                           bytes.cols, queue.faults()},
                 {values.rows * kWarpThreads}, static_cast<int>(plan.codec));
}

}  // namespace pestle::cuda
