// Loads the plugin, uses it and unloads it, while its helpers spin and after they sleep.
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace {

using namespace std::chrono_literals;
using Function = int (*)();

#ifdef _WIN32
HMODULE load() {
    return LoadLibraryA(PLUGIN);
}
void* find(HMODULE plugin) {
    return reinterpret_cast<void*>(GetProcAddress(plugin, "sum_of_ones"));
}
void unload(HMODULE plugin) {
    FreeLibrary(plugin);
}
bool is_loaded() {
    return GetModuleHandleA(PLUGIN) != nullptr;
}
#else
void* load() {
    return dlopen("./" PLUGIN, RTLD_NOW);
}
void* find(void* plugin) {
    return dlsym(plugin, "sum_of_ones");
}
void unload(void* plugin) {
    dlclose(plugin);
}
bool is_loaded() {
    void* plugin = dlopen("./" PLUGIN, RTLD_NOW | RTLD_NOLOAD);
    return plugin != nullptr && dlclose(plugin) == 0;
}
#endif

TEST(Unload, APluginThatUsedThePoolLeavesMemory) {
    for (int round = 0; round < 10; ++round) {
        auto* plugin = load();
        ASSERT_NE(plugin, nullptr);
        EXPECT_EQ(reinterpret_cast<Function>(find(plugin))(), 256);
        std::this_thread::sleep_for(round % 2 * 5ms);
        unload(plugin);
        for (int wait = 0; wait < 1000 && is_loaded(); ++wait) std::this_thread::sleep_for(10ms);
        ASSERT_FALSE(is_loaded());
    }
}

}  // namespace
