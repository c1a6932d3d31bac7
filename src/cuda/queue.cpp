#include "cuda/queue.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "cuda/all_jobs.hpp"
#include "cuda/blas.hpp"
#include "cuda/fft.hpp"

namespace pestle::cuda {
namespace {

/// Keeps every multiprocessor busy many times over.
constexpr Index kMostBlocks = Index{1} << 20;
constexpr Index kMostSharedBytes = Index{48} << 10;

[[noreturn]] void refuse(const Fault& fault, const std::string& message) {
    constexpr Check check("an earlier call on the GPU");
    const auto [kind, table, position, value, limit] = fault;
    switch (kind) {
        case Fault::Kind::id:
            check.refuse("table ", table, " has the id ", value, " at position ", position,
                         "; expected at least 0 and below ", limit);
        case Fault::Kind::remapped:
            check.refuse("table ", table, " has an id at position ", position,
                         " that is remapped to ", value, "; expected at least -1 and below ",
                         limit);
        case Fault::Kind::offset:
            check.refuse("offsets has ", value, " at position ", position,
                         "; expected them to rise from 0 to ", limit);
        case Fault::Kind::long_bag:
            check.refuse("bag ", position, " has ", value, " ids; expected at most the ", limit,
                         " positional weights");
        case Fault::Kind::row:
            check.refuse("row ", position,
                         " has NaN, infinity or a value too large; expected values that the format "
                         "can hold");
        case Fault::Kind::length:
            check.refuse("lengths has ", value, " at position ", position,
                         "; expected at least 0, and a sum of at most ", limit);
        case Fault::Kind::pick:
            check.refuse("order has ", value, " at position ", position,
                         "; expected at least 0 and below ", limit);
        case Fault::Kind::frames:
            check.refuse("lengths has the value ", value, " at position ", position,
                         "; expected 0 to ", limit);
        case Fault::Kind::operation: check.refuse(message);
        default: check.refuse("the lengths add up to ", value, "; expected ", limit);
    }
}

}  // namespace

/// Lasts as long as the process, since the driver may be gone before static destructors.
class Device {
public:
    static Device& of(int ordinal) {
        static auto* const all = new std::pair<std::mutex, std::map<int, Device>>;
        const std::lock_guard lock(all->first);
        return all->second.try_emplace(ordinal, ordinal).first->second;
    }

    explicit Device(int ordinal) : card_(find_card(ordinal)) {
        constexpr unsigned kPortableAndMapped = 3;
        api_.expect(api_.cuDevicePrimaryCtxRetain(&context_, card_.handle), "opening a device");
        enter();
        void* mailbox = nullptr;
        void* claim = nullptr;
        int result = api_.cuMemHostAlloc(&mailbox, sizeof(Mailbox), kPortableAndMapped);
        if (result == 0) result = api_.cuMemAlloc_v2(&claim, sizeof(unsigned));
        if (result == 0) result = api_.cuMemsetD8Async(claim, 0, sizeof(unsigned), nullptr);
        if (result == 0) result = api_.cuStreamSynchronize(nullptr);
        leave();
        api_.expect(result, "opening a device, which has to come before any capture");
        faults_ = {new (mailbox) Mailbox{}, static_cast<unsigned*>(claim)};
    }

    void enter() const { api_.expect(api_.cuCtxPushCurrent_v2(context_), "entering a context"); }
    void leave() const noexcept {
        void* context = nullptr;
        api_.cuCtxPopCurrent_v2(&context);
    }

    [[nodiscard]] int capability() const { return card_.capability; }
    [[nodiscard]] Faults faults() const { return faults_; }

    void throw_fault() {
        const std::lock_guard lock(mutex_);
        Mailbox& mailbox = *faults_.mailbox;
        const unsigned written = mailbox.written;
        if (written == mailbox.read) return;
        std::atomic_thread_fence(std::memory_order_acquire);
        const Fault fault = mailbox.fault;
        const std::string message = mailbox.message;
        std::atomic_thread_fence(std::memory_order_release);
        mailbox.read = written;
        refuse(fault, message);
    }

    void* function(const KernelName& name) {
        const std::lock_guard lock(mutex_);
        void*& function = functions_[{name.job, name.variant}];
        std::string report;
        if (function == nullptr)
            function = load(kernel_image(name, card_.capability, report), "run");
        return function;
    }

    [[nodiscard]] void* load(const std::string& image, const char* name) const {
        void* module = nullptr;
        void* function = nullptr;
        api_.expect(api_.cuModuleLoadData(&module, image.data()), "loading a kernel");
        api_.expect(api_.cuModuleGetFunction(&function, module, name), "loading a kernel");
        return function;
    }

private:
    const Driver& api_ = driver();
    Card card_;
    void* context_ = nullptr;
    Faults faults_{};
    std::mutex mutex_;
    std::map<std::pair<std::string_view, int>, void*> functions_;
};

Queue::Queue(const Stream& stream) : stream_(stream), device_(Device::of(stream.device)) {
    device_.throw_fault();
    device_.enter();
}

Queue::~Queue() {
    for (void* memory : borrowed_) {
        if (memory != nullptr) api_.cuMemFreeAsync(memory, stream_.handle);
    }
    device_.leave();
}

int Queue::capability() const {
    return device_.capability();
}

Faults Queue::faults() const {
    return device_.faults();
}

Faults Queue::watch_faults() {
    Faults own = faults();
    own.has_any = allocate<unsigned>(1);
    clear(own.has_any, sizeof(unsigned));
    return own;
}

void Queue::clear(void* memory, Index bytes) const {
    if (bytes > 0)
        api_.expect(
            api_.cuMemsetD8Async(memory, 0, static_cast<std::size_t>(bytes), stream_.handle),
            "clearing memory");
}

bool Queue::is_capturing() const {
    int status = 0;
    api_.expect(api_.cuStreamIsCapturing(stream_.handle, &status), "asking about a stream");
    return status != 0;
}

void* Queue::allocate_bytes(Index bytes) {
    if (bytes == 0) return nullptr;
    if (stream_.allocator != nullptr) return stream_.allocator->allocate(bytes);
    void*& memory = borrowed_.emplace_back();
    api_.expect(api_.cuMemAllocAsync(&memory, static_cast<std::size_t>(bytes), stream_.handle),
                "allocating");
    return memory;
}

void* Queue::allocate_workspace(Index bytes) {
    constexpr Index kAlignment = 256;
    if (bytes == 0) return nullptr;
    auto* memory = allocate<std::byte>(bytes + kAlignment);
    return memory + (-reinterpret_cast<std::intptr_t>(memory) & (kAlignment - 1));
}

const void* Queue::upload_words(const void* words, Index count) {
    auto* const target = allocate<Index>(count);
    for (Index first = 0; first < count; first += UploadJob::kMostWords) {
        UploadJob job{target + first, lesser(UploadJob::kMostWords, count - first)};
        for (Index n = 0; n < job.count; ++n) job.words[n] = element<Index>(words, first + n);
        launch(job, {job.count});
    }
    return target;
}

void* Queue::built_in(const KernelName& name) const {
    return device_.function(name);
}

void* Queue::load_function(const std::string& image, const char* name) const {
    return device_.load(image, name);
}

void Queue::launch_function(void* function, const void* job, const Grid& grid) const {
    const Index warps =
        lesser(kBlockThreads / kWarpThreads, kMostSharedBytes / greater(grid.shared_bytes, 1));
    const Index blocks = lesser(ceil_div(grid.threads, warps * kWarpThreads), kMostBlocks);
    void* argument = const_cast<void*>(job);
    api_.expect(api_.cuLaunchKernel(function, static_cast<unsigned>(blocks),
                                    static_cast<unsigned>(grid.layers), 1,
                                    static_cast<unsigned>(warps * kWarpThreads), 1, 1,
                                    static_cast<unsigned>(warps * grid.shared_bytes),
                                    stream_.handle, &argument, nullptr),
                "launching a kernel");
}

void check_placement(const Check& check, const char* name, const ConstMatrix& matrix) {
    check.input(name, matrix);
    check.that(matrix.col_stride == 1 || matrix.cols <= 1 || matrix.empty(), name,
               " has the column stride ", matrix.col_stride, "; expected 1 on a GPU");
    check.that(reinterpret_cast<std::intptr_t>(matrix.data) % size_of(matrix.dtype) == 0, name,
               " is not aligned; expected aligned elements on a GPU");
}

FloatRows float_rows(const Check& check, const char* name, const ConstMatrix& matrix) {
    check_placement(check, name, matrix);
    const DType dtype = matrix.dtype;
    check.type(name, dtype,
               dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16,
               "float32, float16 or bfloat16 on a GPU");
    return float_rows(matrix);
}

FloatRows float_rows(const ConstMatrix& matrix) {
    const DType dtype = matrix.dtype;
    return {static_cast<std::byte*>(const_cast<void*>(matrix.data)),
            matrix.row_stride * size_of(dtype),
            dtype == DType::float32   ? RowCodec::float32
            : dtype == DType::float16 ? RowCodec::float16
                                      : RowCodec::bfloat16};
}

Integers integers(const Check& check, const char* name, ConstIndices indices) {
    check.indices(name, indices);
    check_placement(check, name, indices.row());
    return {const_cast<void*>(indices.data), indices.size, indices.dtype == DType::int64};
}

void check(const Stream& stream) {
    const Queue queue(stream);
    driver().expect(driver().cuStreamSynchronize(stream.handle), "waiting for a stream");
    Device::of(stream.device).throw_fault();
}

std::vector<Component> components() {
    std::vector<Component> all;
    const auto add = [&](const std::string& name, const auto& describe) {
        try {
            all.push_back({name, true, describe()});
        } catch (const std::runtime_error& error) {
            all.push_back({name, false, error.what()});
        }
    };
    int count = 0;
    add("driver", [&] {
        driver().expect(driver().cuDeviceGetCount(&count), "counting devices");
        return "CUDA " + version_text(driver().version) + " at " + driver().path;
    });
    add("NVRTC", describe_compiler);
    add("cuBLASLt", describe_blas);
    add("cuFFT", describe_fft);
    for (int ordinal = 0; ordinal < count; ++ordinal)
        add("device " + std::to_string(ordinal), [&] { return find_card(ordinal).name; });
    return all;
}

std::string compile_kernels(int capability) {
    std::string report;
    for_each_job([&]<class Job>(const Job* /*type*/) {
        for (int variant = 0; variant < Job::kVariants; ++variant)
            kernel_image({Job::kName, Job::kHeader, variant, Job::kBlocks}, capability, report);
    });
    return report;
}

}  // namespace pestle::cuda
