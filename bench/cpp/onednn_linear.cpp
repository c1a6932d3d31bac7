// oneDNN's matmul, with weights in the layout of its choice and a scratchpad made once.
#include <omp.h>

#include <dnnl.hpp>
#include <string_view>

#include "contestant.hpp"

namespace pestle::bench {
namespace {

using Type = dnnl::memory::data_type;
using Tag = dnnl::memory::format_tag;

class OneDnn final : public Contestant {
public:
    explicit OneDnn(const LinearJob& job) : job_(job), y_(static_cast<std::size_t>(job.m * job.n)) {
        omp_set_num_threads(job.threads);
        const Type real = job.format == Format::bfloat16 ? Type::bf16 : Type::f32;
        const dnnl::memory::desc x({job.m, job.k}, job.is_static ? Type::u8 : real, Tag::ab);
        const dnnl::memory::desc weight({job.k, job.n}, job.is_static ? Type::s8 : real, Tag::any);
        const dnnl::memory::desc bias({1, job.n}, Type::f32, Tag::ab);
        const dnnl::memory::desc y({job.m, job.n}, job.is_static ? Type::u8 : Type::f32, Tag::ab);
        dnnl::primitive_attr attributes;
        attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
        if (job.is_static) {
            add_scales(attributes, DNNL_ARG_SRC, &job.x_scale, 1);
            add_scales(attributes, DNNL_ARG_WEIGHTS, job.weight_scales.data(), job.n);
            add_scales(attributes, DNNL_ARG_DST, &job.y_scale, 1);
        }
        const dnnl::matmul::primitive_desc plan(engine_, x, weight, bias, y, attributes, true);
        if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref")) return;

        primitive_ = dnnl::matmul(plan);
        add(DNNL_ARG_SRC, job.is_static
                              ? wrap(x, job.x_codes.data())
                              : copy(wrap({x.get_dims(), Type::f32, Tag::ab}, job.x.data()), x));
        add(DNNL_ARG_BIAS, wrap(bias, job.bias.data()));
        add(DNNL_ARG_DST, wrap(y, y_.data()));
        add(DNNL_ARG_SCRATCHPAD, {plan.scratchpad_desc(), engine_});
        const dnnl::memory given =
            job.is_static ? wrap({weight.get_dims(), Type::s8, Tag::ba}, job.weight_codes.data())
                          : wrap({weight.get_dims(), Type::f32, Tag::ba}, job.weight.data());
        weights_ = {job.copies, [&] { return copy(given, plan.weights_desc()); }};
        arguments_.push_back({DNNL_ARG_WEIGHTS, nullptr});
    }

    [[nodiscard]] bool has_kernel() const { return static_cast<bool>(primitive_); }

    void run(Index count) override {
        // The C call skips the C++ wrapper's hash map.
        while (count-- > 0) {
            arguments_.back().memory = weights_.next().get();
            dnnl_primitive_execute(primitive_.get(), stream_.get(),
                                   static_cast<int>(arguments_.size()), arguments_.data());
        }
    }

    [[nodiscard]] double error() const override {
        return job_.error(
            {y_.data(), job_.is_static ? DType::uint8 : DType::float32, job_.m, job_.n});
    }

private:
    dnnl::memory wrap(const dnnl::memory::desc& layout, const void* data) {
        return {layout, engine_, const_cast<void*>(data)};
    }

    dnnl::memory copy(dnnl::memory from, const dnnl::memory::desc& layout) {
        dnnl::memory to(layout, engine_);
        dnnl::reorder(from, to).execute(stream_, from, to);
        return to;
    }

    void add(int role, const dnnl::memory& memory) {
        kept_.push_back(memory);
        arguments_.push_back({role, memory.get()});
    }

    void add_scales(dnnl::primitive_attr& attributes, int role, const float* scales, Index count) {
        attributes.set_scales_mask(role, role == DNNL_ARG_WEIGHTS ? 2 : 0);
        add(DNNL_ARG_ATTR_SCALES | role, wrap({{count}, Type::f32, Tag::a}, scales));
    }

    const LinearJob& job_;
    Array<float> y_;
    dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream_{engine_};
    dnnl::matmul primitive_;
    Rotation<dnnl::memory> weights_{0, [] { return dnnl::memory(); }};
    std::vector<dnnl::memory> kept_;
    std::vector<dnnl_exec_arg_t> arguments_;
};

const bool entered = enter("oneDNN", [](const LinearJob& job) -> std::unique_ptr<Contestant> {
    if (!job.is_static && (job.format == Format::int8 || job.format == Format::float16))
        return nullptr;
    auto contestant = std::make_unique<OneDnn>(job);
    return contestant->has_kernel() ? std::move(contestant) : nullptr;
});

}  // namespace
}  // namespace pestle::bench
