// A global that threads share.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "runtime/os.hpp"

namespace pestle {

/// The one T of the library, behind a lock. It is never destroyed, since other threads may call in
/// while the process ends. If a fork finds it locked, the child starts over with a new one.
template <class T>
class Guarded {
public:
    Guarded() noexcept {
        os::on_fork_in_child([] {
            if (is_locked.exchange(false)) value = nullptr;
        });
    }

    template <class Body>
    auto with(const Body& body) const {  // NOLINT(modernize-use-nodiscard): it may return nothing.
        while (is_locked.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
        const auto unlock = [](std::atomic<bool>* flag) {
            flag->store(false, std::memory_order_release);
        };
        const std::unique_ptr<std::atomic<bool>, decltype(unlock)> ownership(&is_locked);
        if (value == nullptr) value = new T;
        return body(*value);
    }

private:
    static inline std::atomic<bool> is_locked = false;
    static inline T* value = nullptr;
};

}  // namespace pestle
