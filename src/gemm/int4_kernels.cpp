// Tiles for grouped weights. Compiled once for each instruction set.
#include "gemm/grouped_tile.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {

void install_int4_kernels(KernelTable& table) {
    Product& product = table.gemm.products[static_cast<int>(Format::int4)];
    install_product<NibbleDot, GroupedEnds<PlainRuns>>(product);
    product.pack_rows = pack_grouped_rows;
    table.gemm.products[static_cast<int>(Format::int8_groups)] = product;
}

}  // namespace pestle::PESTLE_ISA
