// Row codecs and lookups. To Python, a table is a matrix of bytes and a tuple that describes its
// rows.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "cuda.hpp"
#include "torch_bridge.hpp"

namespace pestle::python {
namespace {

/// The format, width, layout, exponent bits and exponent bias.
using Spec = std::tuple<std::string_view, Index, std::string_view, std::int32_t, std::int32_t>;
using Bytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<2>>;

RowSpec parse(const Spec& spec) {
    const auto& [format, width, layout, exponent_bits, exponent_bias] = spec;
    return {parse_row_format(format), width, parse_row_layout(layout), exponent_bits,
            exponent_bias};
}

/// Has `operation(input, output, executor)` fill a new array with `columns` along its last axis.
template <class Operation>
nb::object map_rows(Array& source, const ConstMatrix& input, Index columns, DType dtype,
                    const Operation& operation) {
    Array result = source.make(source.with_columns(columns), dtype);
    const Matrix output = result.matrix();
    compute(source.is_on_gpu() ? 0 : size_of(input),
            [&] { operation(input, output, source.executor()); });
    return result.object();
}

nb::object encode(nb::handle values, const Spec& given, Index alignment) {
    Array source(values, "table", Reach::any);
    const RowSpec spec = parse(given);
    const Index columns = (row_bytes(spec) + alignment - 1) / alignment * alignment;
    return map_rows(source, source.matrix(), columns, DType::uint8,
                    [&](auto input, auto output, Executor* executor) {
                        source.is_on_gpu() ? cuda::encode_rows(input, spec, output, Gpu(source))
                                           : encode_rows(input, spec, output, executor);
                    });
}

nb::object decode(nb::handle bytes, const Spec& given, int dtype) {
    Array source(bytes, "data", Reach::any);
    const RowSpec spec = parse(given);
    row_bytes(spec);
    return map_rows(source, source.dense_rows(), spec.width, static_cast<DType>(dtype),
                    [&](auto input, auto output, Executor* executor) {
                        source.is_on_gpu() ? cuda::decode_rows(input, spec, output, Gpu(source))
                                           : decode_rows(input, spec, output, executor);
                    });
}

nb::object to_mx4(nb::handle values, std::string_view rounding) {
    Array source(values, "x");
    const ConstMatrix matrix = source.matrix();
    return map_rows(source, matrix, mx4_bytes(matrix.cols), DType::uint8,
                    [&](auto input, auto output, Executor* executor) {
                        encode_mx4(input, output, parse_mx4_rounding(rounding), executor);
                    });
}

nb::object from_mx4(nb::handle bytes, Index width, int dtype) {
    Array source(bytes, "data");
    return map_rows(source, source.dense_rows(), width, static_cast<DType>(dtype), decode_mx4);
}

Bytes as_bytes(const EmbeddingTable& table) {
    const nb::capsule owner(new EmbeddingTable(table),
                            [](void* kept) noexcept { delete static_cast<EmbeddingTable*>(kept); });
    const ConstMatrix& bytes = table.view().bytes;
    return {const_cast<void*>(bytes.data),
            {static_cast<std::size_t>(bytes.rows), static_cast<std::size_t>(bytes.cols)},
            owner};
}

Array two_axes(nb::handle object, const char* name, Reach reach = Reach::host) {
    Array array(object, name, reach);
    if (array.axes() != 2)
        raise_value_error("{} has shape {}; expected [rows, columns]", name,
                          as_tuple(array.shape()));
    return array;
}

/// Returns the bytes and the spec.
nb::tuple make_table(nb::handle weights, std::string_view format) {
    Array source = two_axes(weights, "weights");
    const ConstMatrix matrix = source.matrix();
    const EmbeddingTable table = compute(size_of(matrix), [&] {
        return EmbeddingTable(matrix, parse_row_format(format), source.executor());
    });
    const RowSpec& spec = table.view().spec;
    return nb::make_tuple(as_bytes(table),
                          Spec{name_of(spec.format), spec.width, name_of(spec.layout),
                               spec.exponent_bits, spec.exponent_bias});
}

Bytes copy_table(nb::handle bytes, const Spec& spec) {
    Array source = two_axes(bytes, "data");
    const ConstMatrix matrix = source.dense_rows();
    return as_bytes(compute(size_of(matrix), [&] {
        return EmbeddingTable::from_bytes(matrix, parse(spec), source.executor());
    }));
}

/// One lookup. Without `pooling` it is unpooled, and without `offsets` each row of `ids` is a bag.
struct Request {
    Array ids;
    std::optional<Array> offsets;
    std::optional<Array> weights;
    std::optional<std::string_view> pooling;
    DType dtype;
    LookupOptions options{};
    bool has_last_offset = true;
};

/// The offsets of a request's bags, in `made` if they are not just the given ones.
ConstIndices offsets_of(Request& request, Index ids, std::vector<Index>& made) {
    const auto made_on_gpu = [&](nb::handle starts) {
        return request.offsets
            .emplace(helper("complete_offsets")(request.ids.object(), starts), "offsets",
                     Reach::any)
            .indices();
    };
    if (request.offsets) {
        if (request.ids.axes() != 1)
            raise_value_error("indices has shape {}; expected one axis with offsets",
                              as_tuple(request.ids.shape()));
        const ConstIndices given = request.offsets->flat_indices();
        if (request.has_last_offset || !is_index(given.dtype)) return given;
        if (request.ids.is_on_gpu()) return made_on_gpu(request.offsets->object());
        made.assign(static_cast<std::size_t>(given.size + 1), ids);
        for (Index i = 0; i < given.size; ++i) made.data()[i] = given[i];
        return made;
    }
    if (request.ids.axes() < 2)
        raise_value_error("offsets is None; expected it unless indices is [bags, length]");
    if (request.ids.is_on_gpu()) return made_on_gpu(nb::none());
    const ConstMatrix bags = request.ids.matrix();
    made.resize(static_cast<std::size_t>(bags.rows + 1));
    for (Index i = 0; i <= bags.rows; ++i) made.data()[i] = i * bags.cols;
    return made;
}

Array look_up(Features features, int device, Request& request) {
    request.ids.expect_device(device);
    for (const auto* array : {&request.offsets, &request.weights}) {
        if (*array) (*array)->expect_device(device);
    }
    const ConstIndices ids = request.ids.indices();
    std::vector<Index> made;
    const bool needs_offsets = request.pooling || request.offsets;
    const ConstIndices offsets =
        needs_offsets ? offsets_of(request, ids.size, made) : ConstIndices();
    LookupOptions& options = request.options;
    options.executor = request.ids.executor();
    if (request.weights) {
        if (!options.positional &&
            !std::ranges::equal(request.weights->shape(), request.ids.shape())) {
            raise_value_error("weights has shape {}; expected {}",
                              as_tuple(request.weights->shape()), as_tuple(request.ids.shape()));
        }
        options.weights = request.weights->matrix(options.positional ? 1 : kMaxAxes);
    }
    std::array<Index, 2> pooled{std::max<Index>(offsets.size - 1, 0) / features.count, 0};
    for (Index i = 0; i < features.count; ++i) pooled[1] += features.tables[i].spec.width;
    if (request.pooling) options.pooling = parse_pooling(*request.pooling);
    const Shape shape = request.pooling
                            ? Shape{pooled}
                            : Shape{request.ids.shape(), {&features.tables->spec.width, 1}};
    Array result = request.ids.make(shape, request.dtype);
    const Matrix out = result.matrix();
    if (result.is_on_gpu()) {
        (request.pooling ? cuda::lookup_bags : cuda::lookup_rows)(features, ids, offsets, out,
                                                                  options, Gpu(result));
        return result;
    }
    // A row that comes from memory takes about as long as this many operations.
    constexpr double kOperationsPerId = 50;
    compute(kOperationsPerId * static_cast<double>(ids.size) + size_of(out), [&] {
        (request.pooling ? lookup_bags : lookup_rows)(features, ids, offsets, out, options);
    });
    return result;
}

/// The table of each feature, on arrays that it keeps alive.
class Tables {
public:
    /// The bytes, spec, remapping, padding id and name.
    using Entry = std::tuple<nb::handle, Spec, std::optional<nb::handle>, std::optional<Index>,
                             std::optional<std::string>>;

    explicit Tables(const std::vector<Entry>& entries) {
        if (entries.empty()) raise_value_error("there are no tables; expected at least one");
        for (const auto& [bytes, spec, remap, padding_id, name] : entries) {
            Array rows = two_axes(bytes, "data", Reach::any);
            if (views_.empty()) device_ = rows.device();
            rows.expect_device(device_);
            TableView view{rows.dense_rows(),
                           parse(spec),
                           {},
                           padding_id,
                           name ? names_.emplace_back(*name).c_str() : nullptr};
            kept_.push_back(rows.object());
            if (remap) {
                Array map = Array::of_indices(*remap, "remap", Reach::any);
                map.expect_device(device_);
                view.remap = map.flat_indices();
                kept_.push_back(map.object());
            }
            // An empty lookup checks the table.
            lookup_rows(view, {}, {}, {nullptr, DType::float32, 0, view.spec.width});
            views_.push_back(view);
        }
    }
    Tables(const Tables&) = delete;
    Tables& operator=(const Tables&) = delete;

    [[nodiscard]] nb::object lookup(nb::handle ids, nb::handle offsets,
                                    std::optional<std::string_view> pooling, nb::handle weights,
                                    bool positional, bool allow_pruned, int dtype) const {
        Request request{Array::of_indices(ids, "indices", Reach::any),
                        {},
                        {},
                        pooling,
                        static_cast<DType>(dtype),
                        {.positional = positional, .allow_pruned = allow_pruned}};
        if (!offsets.is_none()) request.offsets = Array::of_indices(offsets, "offsets", Reach::any);
        if (weights.is_none()) return look_up(views_, device_, request).object();
        request.weights.emplace(weights, "weights", Reach::any);
        return without_backward(look_up(views_, device_, request), {weights});
    }

    void update(nb::handle ids, nb::handle values) const {
        if (device_ >= 0)
            raise_value_error("the table is on a GPU; expected one on the CPU to update");
        Array id_array = Array::of_indices(ids, "indices");
        Array rows(values, "values");
        const ConstIndices indices = id_array.indices();
        const ConstMatrix matrix = rows.matrix();
        compute(size_of(matrix),
                [&] { update_rows(views_.front(), indices, matrix, rows.executor()); });
    }

private:
    std::vector<TableView> views_;
    std::vector<nb::object> kept_;
    std::deque<std::string> names_;
    int device_ = -1;
};

/// The whole call of a PyTorch layer. Returns None if it has to go through PyTorch's dispatcher.
nb::object lookup_tensors(nb::handle ids, nb::handle offsets, nb::handle weights, nb::handle bytes,
                          const Spec& spec, std::optional<Index> padding_id,
                          std::optional<std::string_view> pooling, bool has_last_offset, int dtype,
                          bool dispatched) {
    const auto is_absent_or_plain = [](nb::handle tensor) {
        return tensor.is_none() || has_plain_type(tensor);
    };
    if (!dispatched && !(is_plain_tensor(ids) && has_plain_type(bytes) &&
                         is_absent_or_plain(offsets) && is_absent_or_plain(weights)))
        return nb::none();
    Request request{Array::of_tensor(ids, "the input", Reach::any),
                    {},
                    {},
                    pooling,
                    static_cast<DType>(dtype),
                    {},
                    has_last_offset};
    if (!offsets.is_none()) request.offsets = Array::of_tensor(offsets, "offsets", Reach::any);
    if (!weights.is_none())
        request.weights = Array::of_tensor(weights, "per_sample_weights", Reach::any);
    Array rows = Array::of_tensor(bytes, "the table", Reach::any);
    const Array result =
        look_up(TableView{rows.dense_rows(), parse(spec), {}, padding_id}, rows.device(), request);
    return dispatched || weights.is_none() ? result.object() : without_backward(result, {weights});
}

}  // namespace

void bind_embedding(nb::module_& module) {
    const auto any = nb::arg().none();
    module.def("row_bytes", [](const Spec& spec) { return row_bytes(parse(spec)); });
    module.def("encode_rows", encode);
    module.def("decode_rows", decode);
    module.def("encode_mx4", to_mx4);
    module.def("decode_mx4", from_mx4);
    module.def("make_table", make_table);
    module.def("copy_table", copy_table);
    module.def("lookup_tensors", lookup_tensors, any, any, any, any, any, any, any, any, any, any);
    nb::class_<Tables>(module, "Tables")
        .def(nb::init<const std::vector<Tables::Entry>&>())
        .def("lookup", &Tables::lookup, any, any, any, any, any, any, any)
        .def("update", &Tables::update);
}

}  // namespace pestle::python
