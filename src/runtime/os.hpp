// What the runtime needs from the operating system. os_posix.cpp and os_windows.cpp provide it.
#pragma once

#include <cstddef>
#include <string>

namespace pestle::os {

/// The CPUs that the affinity mask and the container's quota let this process keep busy.
int available_cpus();

/// Asks for huge pages under a range that is aligned to them. Only a hint.
void advise_huge_pages(void* begin, std::size_t bytes);

/// Loads a shared library for good, from a UTF-8 path or by its bare name. Returns null on failure.
void* open_library(const char* path);
/// Returns null unless the process has a library of that name, which then stays for good.
void* loaded_library(const char* name);
void* find_symbol(void* library, const char* name);

/// The value of an environment variable in UTF-8, or nothing.
std::string environment(const char* name);

/// Arranges for `handler` to run in the child after each fork.
void on_fork_in_child(void (*handler)());

/// A thread that sleeps between calls of one function, and is never in the way of unloading the
/// library or ending the process.
class Helper {
public:
    using Function = void (*)(void* context);

    /// Returns null if the system has no thread to spare. `number` counts a pool's helpers from 1.
    static Helper* create(Function function, void* context, int number);

    /// Makes the helper call its function once more. Returns at once.
    virtual void wake() = 0;

    /// Frees the helper, while the library is being unloaded or the process ends. Returns false if
    /// it may still be in its function, and so could not.
    [[nodiscard]] virtual bool retire() = 0;

protected:
    ~Helper() = default;
};

}  // namespace pestle::os
