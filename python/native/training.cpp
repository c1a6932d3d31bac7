// Training tables that are PyTorch tensors.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "cuda.hpp"

namespace pestle::python {
namespace {

using Tensor = std::optional<nb::handle>;

/// The weights, two states, addresses, utilities and name.
using Entry = std::tuple<nb::handle, Tensor, Tensor, Tensor, Tensor, std::optional<std::string>>;

/// The ids, offsets, mode, per-sample weights and batch sizes.
using Input = std::tuple<nb::handle, nb::handle, std::string_view, Tensor, Tensor>;

/// Never a copy, which an update would be lost in.
Matrix in_place(Tensor tensor, const char* name, int device) {
    if (!tensor) return {};
    Array array = Array::of_tensor(*tensor, name, Reach::any);
    array.expect_device(device);
    if (array.axes() != 1 && array.axes() != 2)
        raise_value_error("{} has shape {}; expected a row for each of the table's", name,
                          as_tuple(array.shape()));
    const void* const data = array.tensor().data;
    const Matrix rows = array.rows();
    if (rows.data != data)
        raise_value_error("{} is transposed or strided; expected consecutive columns", name);
    return rows;
}

TrainingTable as_table(const Entry& entry, int device) {
    const auto& [weights, first, second, addresses, utilities, name] = entry;
    TrainingTable table{in_place(weights, "a table", device),
                        {in_place(first, "a state", device), in_place(second, "a state", device)}};
    table.name = name ? name->c_str() : nullptr;
    if (!addresses) return table;
    const Matrix rows = in_place(addresses, "addresses", device);
    const Matrix counts = in_place(utilities, "utilities", device);
    if (rows.cols * counts.cols * rows.row_stride * counts.row_stride != 1 ||
        counts.rows != rows.rows || counts.dtype != DType::float32)
        raise_value_error(
            "the addresses and utilities do not match; expected dense arrays of one length, with "
            "float32 utilities");
    table.addresses = {rows.data, rows.dtype, rows.rows};
    table.utilities = static_cast<float*>(counts.data);
    return table;
}

/// The arguments that both passes take.
class Call {
public:
    Call(const std::vector<Entry>& entries, const std::vector<Index>& features, const Input& input)
        : features_(features),
          ids_(Array::of_indices(std::get<0>(input), "indices", Reach::any)),
          offsets_(Array::of_indices(std::get<1>(input), "offsets", Reach::any)),
          weights_(std::get<3>(input).value_or(nb::none()), "per_sample_weights", Reach::any),
          batch_sizes_(std::get<4>(input).value_or(nb::none()), "batch_sizes") {
        offsets_.expect_device(ids_.device());
        if (weights_) weights_->expect_device(ids_.device());
        tables_.reserve(entries.size());
        for (const Entry& entry : entries) tables_.push_back(as_table(entry, ids_.device()));
        const std::string_view mode = std::get<2>(input);
        batch_ = {ids_.flat_indices(),
                  offsets_.flat_indices(),
                  mode == "none" ? Pooling::sum : parse_pooling(mode),
                  mode != "none",
                  weights_.matrix(),
                  batch_sizes_.matrix()};
    }

    [[nodiscard]] nb::object forward(std::span<const Index> shape, DType dtype) const {
        Array result = ids_.make(shape, dtype);
        const Matrix out = result.matrix();
        if (ids_.is_on_gpu()) {
            cuda::forward({tables_, features_}, batch_, out, Gpu(ids_));
        } else {
            compute(operations() + size_of(out),
                    [&] { pestle::forward({tables_, features_}, batch_, out, ids_.executor()); });
        }
        return result.object();
    }

    [[nodiscard]] nb::object backward(Array gradient, TrainingOptions& options,
                                      bool wants_weights_gradient) const {
        std::optional<Array> result;
        if (wants_weights_gradient && weights_)
            result = ids_.make_flat(batch_.ids.size, weights_->dtype());
        const Matrix out = result ? result->matrix() : Matrix();
        const ConstMatrix rows = gradient.matrix();
        gradient.expect_device(ids_.device());
        if (ids_.is_on_gpu()) {
            cuda::backward({tables_, features_}, batch_, rows, options, out, Gpu(ids_));
        } else {
            compute(operations() + size_of(rows), [&] {
                pestle::backward({tables_, features_}, batch_, rows, options, out, ids_.executor());
            });
        }
        return result ? result->object() : nb::none();
    }

private:
    [[nodiscard]] double operations() const { return 100 * static_cast<double>(batch_.ids.size); }

    const std::vector<Index>& features_;
    Array ids_;
    Array offsets_;
    OptionalArray weights_;
    OptionalArray batch_sizes_;
    std::vector<TrainingTable> tables_;
    TrainingBatch batch_;
};

/// The fields of TrainingOptions, with names for its enumerations.
using Options = std::tuple<std::string_view, double, double, double, double, double, double,
                           std::string_view, double, double, bool, std::uint64_t, Index, Index>;

TrainingOptions parse(const Options& options) {
    const auto& [optimizer, rate, epsilon, beta1, beta2, trust, weight_decay, decay, max_gradient,
                 max_norm, rounds, seed, interval, steps] = options;
    return {
        parse_optimizer(optimizer), rate,         epsilon,  beta1,  beta2, trust,    weight_decay,
        parse_decay(decay),         max_gradient, max_norm, rounds, seed,  interval, steps};
}

}  // namespace

void bind_training(nb::module_& module) {
    module.def("state_width", [](std::string_view optimizer, int state, Index width) {
        return state_width(parse_optimizer(optimizer), state, width);
    });
    module.def("start_pruning", [](const Entry& entry) {
        const Array weights(std::get<0>(entry), "a table", Reach::any);
        const TrainingTable table = as_table(entry, weights.device());
        weights.is_on_gpu() ? cuda::start_pruning(table, Gpu(weights)) : start_pruning(table);
    });
    module.def("make_like", [](nb::handle like, const std::vector<Index>& shape) {
        const Array model(like, "like", Reach::any);
        return model.make(shape, model.dtype()).object();
    });
    module.def("train_forward",
               [](const std::vector<Entry>& entries, const std::vector<Index>& features,
                  const Input& input, const std::vector<Index>& shape, int dtype) {
                   return Call(entries, features, input).forward(shape, static_cast<DType>(dtype));
               });
    module.def(
        "train_backward", [](const std::vector<Entry>& entries, const std::vector<Index>& features,
                             const Input& input, nb::handle gradient, const Options& given,
                             bool wants_weights_gradient) {
            TrainingOptions options = parse(given);
            return Call(entries, features, input)
                .backward({gradient, "the gradient", Reach::any}, options, wants_weights_gradient);
        });
}

}  // namespace pestle::python
