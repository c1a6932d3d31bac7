#include "c/tables.hpp"

using namespace pestle;
using namespace pestle::c;

pestle_status pestle_cuda_check(const pestle_stream* stream) {
    return guard([&] { cuda::check(as_stream(stream)); });
}

pestle_status pestle_cuda_encode_rows(pestle_matrix values, pestle_row_spec spec,
                                      pestle_matrix bytes, const pestle_stream* stream) {
    return guard([&] {
        cuda::encode_rows(as_matrix(values), as_spec(spec), as_matrix(bytes), as_stream(stream));
    });
}

pestle_status pestle_cuda_decode_rows(pestle_matrix bytes, pestle_row_spec spec,
                                      pestle_matrix values, const pestle_stream* stream) {
    return guard([&] {
        cuda::decode_rows(as_matrix(bytes), as_spec(spec), as_matrix(values), as_stream(stream));
    });
}

pestle_status pestle_cuda_lookup_bags(const pestle_table_view* tables, int64_t features,
                                      pestle_indices ids, pestle_indices offsets, pestle_matrix out,
                                      const pestle_lookup_options* options,
                                      const pestle_stream* stream) {
    return guard([&] {
        cuda::lookup_bags(
            convert_all<TableView>("pestle_cuda_lookup_bags", "tables", tables, features, as_view),
            as_indices(ids), as_indices(offsets), as_matrix(out), as_options(options, nullptr),
            as_stream(stream));
    });
}

pestle_status pestle_cuda_lookup_rows(const pestle_table_view* tables, int64_t features,
                                      pestle_indices ids, pestle_indices offsets, pestle_matrix out,
                                      const pestle_lookup_options* options,
                                      const pestle_stream* stream) {
    return guard([&] {
        cuda::lookup_rows(
            convert_all<TableView>("pestle_cuda_lookup_rows", "tables", tables, features, as_view),
            as_indices(ids), as_indices(offsets), as_matrix(out), as_options(options, nullptr),
            as_stream(stream));
    });
}

pestle_status pestle_cuda_start_pruning(const pestle_training_table* table,
                                        const pestle_stream* stream) {
    return guard([&] {
        cuda::start_pruning(as_table(required("pestle_cuda_start_pruning", "table", table)),
                            as_stream(stream));
    });
}

pestle_status pestle_cuda_forward(const pestle_training_table* tables, int64_t count,
                                  pestle_indices feature_tables, const pestle_training_batch* batch,
                                  pestle_matrix out, const pestle_stream* stream) {
    return guard([&] {
        cuda::forward(
            {convert_all<TrainingTable>("pestle_cuda_forward", "tables", tables, count, as_table),
             as_indices(feature_tables)},
            as_batch(required("pestle_cuda_forward", "batch", batch)), as_matrix(out),
            as_stream(stream));
    });
}

pestle_status pestle_cuda_backward(const pestle_training_table* tables, int64_t count,
                                   pestle_indices feature_tables,
                                   const pestle_training_batch* batch, pestle_matrix gradient,
                                   pestle_training_options* options,
                                   const pestle_matrix* weights_gradient,
                                   const pestle_stream* stream) {
    return guard([&] {
        TrainingOptions own = as_options(required("pestle_cuda_backward", "options", options));
        cuda::backward(
            {convert_all<TrainingTable>("pestle_cuda_backward", "tables", tables, count, as_table),
             as_indices(feature_tables)},
            as_batch(required("pestle_cuda_backward", "batch", batch)), as_matrix(gradient), own,
            weights_gradient != nullptr ? as_matrix(*weights_gradient) : Matrix(),
            as_stream(stream));
        options->steps = own.steps;
    });
}

pestle_status pestle_cuda_cumsum(pestle_indices lengths, pestle_indices sums, pestle_prefix prefix,
                                 const pestle_stream* stream) {
    return guard([&] {
        cuda::cumsum(as_indices(lengths), as_indices(sums), as_enum<jagged::Prefix>(prefix),
                     as_stream(stream));
    });
}

pestle_status pestle_cuda_permute(pestle_matrix values, pestle_indices lengths, int64_t batch,
                                  pestle_indices order, pestle_matrix out,
                                  pestle_indices new_lengths, const pestle_stream* stream) {
    return guard([&] {
        cuda::permute(as_matrix(values), as_indices(lengths), batch, as_indices(order),
                      as_matrix(out), as_indices(new_lengths), as_stream(stream));
    });
}

pestle_status pestle_cuda_regroup(const pestle_matrix* inputs, int64_t input_count,
                                  const pestle_columns* blocks, int64_t block_count,
                                  const pestle_matrix* outputs, int64_t output_count,
                                  const pestle_stream* stream) {
    return guard([&] {
        constexpr const char* kName = "pestle_cuda_regroup";
        cuda::regroup(
            convert_all<ConstMatrix>(kName, "inputs", inputs, input_count, as_matrix).data(),
            input_count,
            convert_all<jagged::Columns>(kName, "blocks", blocks, block_count, as_columns).data(),
            block_count,
            convert_all<Matrix>(kName, "outputs", outputs, output_count, as_matrix).data(),
            output_count, as_stream(stream));
    });
}
