#define NOMINMAX 1
#include <windows.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <cwchar>

#include "runtime/arithmetic.hpp"
#include "runtime/os.hpp"

namespace pestle::os {
namespace {

/// The CPUs in the process's affinity mask if that has been narrowed, which confines the process to
/// one processor group, and otherwise 0.
int confined_cpus() {
    DWORD_PTR own = 0;
    DWORD_PTR all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
    return own != all ? std::popcount(own) : 0;
}

/// Before Windows 11, a thread stays in its process's group of at most 64 CPUs unless it is moved.
/// Returns where the pool's thread `number` belongs, with a mask of 0 if it need not move.
GROUP_AFFINITY place_of(int number) {
    GROUP_AFFINITY place{};
    const WORD groups = GetActiveProcessorGroupCount();
    if (groups == 1 || confined_cpus() != 0) return place;
    GetThreadGroupAffinity(GetCurrentThread(), &place);
    DWORD left = static_cast<DWORD>(number) % GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    for (; left >= GetActiveProcessorCount(place.Group);
         place.Group = static_cast<WORD>((place.Group + 1) % groups)) {
        left -= GetActiveProcessorCount(place.Group);
    }
    place.Mask = ~KAFFINITY{0} >> (8 * sizeof(KAFFINITY) - GetActiveProcessorCount(place.Group));
    return place;
}

/// Borrows a thread of the system's pool for each call. A thread of its own would have to be joined
/// while the library unloads, under the loader's lock, which its exit also needs.
class PooledHelper final : public Helper {
public:
    PooledHelper(Function function, void* context, int number)
        : function_(function), context_(context), place_(place_of(number)) {
        // The system keeps the module that holds this code loaded until each call has returned.
        static const char kAnchor = 0;
        HMODULE module = nullptr;
        GetModuleHandleExA(
            GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
            &kAnchor, &module);
        InitializeThreadpoolEnvironment(&environment_);
        SetThreadpoolCallbackLibrary(&environment_, module);
    }

    void wake() override {
        ++calls_;
        if (TrySubmitThreadpoolCallback(call, this, &environment_) == FALSE) --calls_;
    }

    bool retire() override {
        if (calls_ != 0) return false;
        delete this;
        return true;
    }

private:
    static void CALLBACK call(PTP_CALLBACK_INSTANCE /*instance*/, void* helper) {
        PooledHelper& self = *static_cast<PooledHelper*>(helper);
        GROUP_AFFINITY before{};
        const bool moved =
            self.place_.Mask != 0 &&
            SetThreadGroupAffinity(GetCurrentThread(), &self.place_, &before) != FALSE;
        self.function_(self.context_);
        if (moved) SetThreadGroupAffinity(GetCurrentThread(), &before, nullptr);
        --self.calls_;
    }

    Function function_;
    void* context_;
    GROUP_AFFINITY place_;
    TP_CALLBACK_ENVIRON environment_{};
    std::atomic<int> calls_ = 0;
};

}  // namespace

int available_cpus() {
    const Index all = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    const int confined = confined_cpus();
    Index cpus = confined != 0 ? confined : all;
    // A container's quota is a job's hard cap, in ten-thousandths of the whole machine.
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION quota{};
    QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &quota, sizeof quota,
                              nullptr);
    if ((quota.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP) != 0) {
        cpus = lesser(cpus, ceil_div(all * quota.CpuRate, 10000));
    }
    return static_cast<int>(greater(cpus, 1));
}

// Large pages need a privilege that processes rarely have, and are never swapped out.
void advise_huge_pages(void* /*begin*/, std::size_t /*bytes*/) {}

void* open_library(const char* path) {
    wchar_t wide[4096] = {};
    if (MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, static_cast<int>(std::size(wide))) == 0)
        return nullptr;
    std::ranges::replace(wide, L'/', L'\\');
    // These flags keep the current folder out of the search, and put the library's own in it.
    const bool has_folder = std::wcschr(wide, L'\\') != nullptr;
    return LoadLibraryExW(
        wide, nullptr,
        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (has_folder ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
}

void* loaded_library(const char* name) {
    HMODULE library = nullptr;
    GetModuleHandleExA(0, name, &library);
    return library;
}

std::string environment(const char* name) {
    constexpr int kLongest = 4096;
    wchar_t wide[kLongest] = {};
    char text[3 * kLongest] = {};
    GetEnvironmentVariableW(std::wstring(name, name + std::strlen(name)).c_str(), wide, kLongest);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, 3 * kLongest, nullptr, nullptr);
    return text;
}

void* find_symbol(void* library, const char* name) {
    return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

void on_fork_in_child(void (* /*handler*/)()) {}

Helper* Helper::create(Function function, void* context, int number) {
    return new PooledHelper(function, context, number);
}

}  // namespace pestle::os
