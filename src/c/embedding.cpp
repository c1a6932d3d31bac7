#include "c/tables.hpp"

using namespace pestle;
using namespace pestle::c;

struct pestle_table : EmbeddingTable {};

namespace {

pestle_row_spec from_spec(const RowSpec& spec) {
    return {static_cast<pestle_row_format>(spec.format), spec.width,
            static_cast<pestle_row_layout>(spec.layout), spec.exponent_bits, spec.exponent_bias};
}

template <auto kLookup>
pestle_status look_up(const char* operation, const pestle_table_view* tables, int64_t features,
                      pestle_indices ids, pestle_indices offsets, pestle_matrix out,
                      const pestle_lookup_options* options, const pestle_executor* executor) {
    return guard([&] {
        kLookup(convert_all<TableView>(operation, "tables", tables, features, as_view),
                as_indices(ids), as_indices(offsets), as_matrix(out),
                as_options(options, HostExecutor(executor).get()));
    });
}

}  // namespace

pestle_status pestle_row_bytes(pestle_row_spec spec, int64_t* bytes) {
    return guard([&] { required("pestle_row_bytes", "bytes", bytes) = row_bytes(as_spec(spec)); });
}

pestle_status pestle_choose_row_spec(pestle_matrix values, pestle_row_format format,
                                     const pestle_executor* executor, pestle_row_spec* spec) {
    return guard([&] {
        required("pestle_choose_row_spec", "spec", spec) = from_spec(choose_row_spec(
            as_matrix(values), as_enum<RowFormat>(format), HostExecutor(executor).get()));
    });
}

pestle_status pestle_encode_rows(pestle_matrix values, pestle_row_spec spec, pestle_matrix bytes,
                                 const pestle_executor* executor) {
    return guard([&] {
        encode_rows(as_matrix(values), as_spec(spec), as_matrix(bytes),
                    HostExecutor(executor).get());
    });
}

pestle_status pestle_decode_rows(pestle_matrix bytes, pestle_row_spec spec, pestle_matrix values,
                                 const pestle_executor* executor) {
    return guard([&] {
        decode_rows(as_matrix(bytes), as_spec(spec), as_matrix(values),
                    HostExecutor(executor).get());
    });
}

pestle_status pestle_encode_mx4(pestle_matrix values, pestle_matrix bytes,
                                pestle_mx4_rounding rounding, const pestle_executor* executor) {
    return guard([&] {
        encode_mx4(as_matrix(values), as_matrix(bytes), as_enum<Mx4Rounding>(rounding),
                   HostExecutor(executor).get());
    });
}

pestle_status pestle_decode_mx4(pestle_matrix bytes, pestle_matrix values,
                                const pestle_executor* executor) {
    return guard(
        [&] { decode_mx4(as_matrix(bytes), as_matrix(values), HostExecutor(executor).get()); });
}

pestle_status pestle_table_create(pestle_matrix weights, pestle_row_spec spec,
                                  const pestle_executor* executor, pestle_table** table) {
    return create("pestle_table_create", "table", table, [&] {
        return EmbeddingTable(as_matrix(weights), as_spec(spec), HostExecutor(executor).get());
    });
}

pestle_status pestle_table_from_bytes(pestle_matrix bytes, pestle_row_spec spec,
                                      const pestle_executor* executor, pestle_table** table) {
    return create("pestle_table_from_bytes", "table", table, [&] {
        return EmbeddingTable::from_bytes(as_matrix(bytes), as_spec(spec),
                                          HostExecutor(executor).get());
    });
}

pestle_status pestle_table_describe(const pestle_table* table, pestle_table_view* view) {
    return guard([&] {
        const TableView& own = required("pestle_table_describe", "table", table).view();
        required("pestle_table_describe", "view", view) = {
            pestle_dense(own.bytes.data, PESTLE_UINT8, own.bytes.rows, own.bytes.cols),
            from_spec(own.spec)};
    });
}

void pestle_table_destroy(pestle_table* table) {
    delete table;
}

pestle_status pestle_lookup_bags(const pestle_table_view* tables, int64_t features,
                                 pestle_indices ids, pestle_indices offsets, pestle_matrix out,
                                 const pestle_lookup_options* options,
                                 const pestle_executor* executor) {
    return look_up<lookup_bags>("pestle_lookup_bags", tables, features, ids, offsets, out, options,
                                executor);
}

pestle_status pestle_lookup_rows(const pestle_table_view* tables, int64_t features,
                                 pestle_indices ids, pestle_indices offsets, pestle_matrix out,
                                 const pestle_lookup_options* options,
                                 const pestle_executor* executor) {
    return look_up<lookup_rows>("pestle_lookup_rows", tables, features, ids, offsets, out, options,
                                executor);
}

pestle_status pestle_update_rows(const pestle_table_view* table, pestle_indices ids,
                                 pestle_matrix values, const pestle_executor* executor) {
    return guard([&] {
        update_rows(as_view(required("pestle_update_rows", "table", table)), as_indices(ids),
                    as_matrix(values), HostExecutor(executor).get());
    });
}
