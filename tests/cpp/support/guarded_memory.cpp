#include "guarded_memory.hpp"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace pestle::test {
namespace {

constexpr std::size_t kPage = 65536;  // A multiple of every system's own.

}  // namespace

GuardedMemory::GuardedMemory(std::size_t size, bool at_end) : size_(size) {
    const std::size_t usable = (size / kPage + 1) * kPage;
    mapped_ = usable + 2 * kPage;
#ifdef _WIN32
    mapping_ = static_cast<std::byte*>(VirtualAlloc(nullptr, mapped_, MEM_RESERVE, PAGE_NOACCESS));
    VirtualAlloc(mapping_ + kPage, usable, MEM_COMMIT, PAGE_READWRITE);
#else
    mapping_ =
        static_cast<std::byte*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
    mprotect(mapping_ + kPage, usable, PROT_READ | PROT_WRITE);
#endif
    data_ = mapping_ + kPage + (at_end ? usable - size : 0);
}

GuardedMemory::~GuardedMemory() {
#ifdef _WIN32
    VirtualFree(mapping_, 0, MEM_RELEASE);
#else
    munmap(mapping_, mapped_);
#endif
}

}  // namespace pestle::test
