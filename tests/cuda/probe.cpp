// Prints what Pestle finds, and the compiler's report for the compute capability that it is given.
#include <iostream>

#include "pestle/cuda.hpp"

int main(int count, char** arguments) try {
    for (const auto& [name, is_available, detail] : pestle::cuda::components())
        std::cout << name << ": " << detail << '\n';
    if (count > 1)
        std::cout << pestle::cuda::compile_kernels(std::stoi(arguments[1])) << "compiled\n";
} catch (const std::exception& error) {
    std::cout << error.what() << '\n';
    return 1;
}
