// oneDNN's matmul and 1 x 1 convolution, with weights in the layout of its choice and a scratchpad
// made once.
#include <omp.h>

#include <dnnl.hpp>
#include <string_view>

#include "contestant.hpp"

namespace pestle::bench {
namespace {

using Dims = dnnl::memory::dims;
using Type = dnnl::memory::data_type;
using Tag = dnnl::memory::format_tag;

class OneDnn final : public Contestant {
public:
    OneDnn(const LinearJob& job, bool is_matmul)
        : job_(job), is_matmul_(is_matmul), y_(static_cast<std::size_t>(job.m * job.n)) {
        omp_set_num_threads(job.threads);
        const Type real = job.format == Format::bfloat16 ? Type::bf16 : Type::f32;
        const auto rows_of = [&](Index width, Type type) {
            return is_matmul ? dnnl::memory::desc({job.m, width}, type, Tag::ab)
                             : dnnl::memory::desc({1, width, job.m}, type, Tag::nwc);
        };
        const dnnl::memory::desc x = rows_of(job.k, job.is_static ? Type::u8 : real);
        const dnnl::memory::desc weight(is_matmul ? Dims{job.k, job.n} : Dims{job.n, job.k, 1},
                                        job.is_static ? Type::s8 : real, Tag::any);
        const dnnl::memory::desc bias(is_matmul ? Dims{1, job.n} : Dims{job.n}, Type::f32,
                                      is_matmul ? Tag::ab : Tag::a);
        const dnnl::memory::desc y = rows_of(job.n, job.is_static ? Type::u8 : Type::f32);
        dnnl::primitive_attr attributes;
        attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
        if (job.is_static) {
            add_scales(attributes, DNNL_ARG_SRC, &job.x_scale, 1);
            add_scales(attributes, DNNL_ARG_WEIGHTS, job.weight_scales.data(), job.n);
            add_scales(attributes, DNNL_ARG_DST, &job.y_scale, 1);
        }
        dnnl::primitive_desc plan;
        if (is_matmul) {
            plan = dnnl::matmul::primitive_desc(engine_, x, weight, bias, y, attributes, true);
        } else {
            plan = dnnl::convolution_forward::primitive_desc(
                engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, x,
                weight, bias, y, {1}, {0}, {0}, attributes, true);
        }
        // These two kinds of kernel are fallbacks, many times slower than the other primitive's.
        const std::string_view kernel = plan ? plan.impl_info_str() : "ref";
        if (kernel.starts_with("ref") || kernel.starts_with("gemm:")) return;

        primitive_ = dnnl::primitive(plan);
        add(DNNL_ARG_SRC, job.is_static ? wrap(x, job.x_codes.data())
                                        : copy(wrap(rows_of(job.k, Type::f32), job.x.data()), x));
        add(DNNL_ARG_BIAS, wrap(bias, job.bias.data()));
        add(DNNL_ARG_DST, wrap(y, y_.data()));
        add(DNNL_ARG_SCRATCHPAD, {plan.scratchpad_desc(), engine_});
        const Tag order = is_matmul ? Tag::ba : Tag::abc;
        const dnnl::memory given =
            job.is_static ? wrap({weight.get_dims(), Type::s8, order}, job.weight_codes.data())
                          : wrap({weight.get_dims(), Type::f32, order}, job.weight.data());
        weights_ = {job.copies, [&] { return copy(given, plan.weights_desc(0)); }};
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
        attributes.set_scales_mask(role, role != DNNL_ARG_WEIGHTS ? 0 : is_matmul_ ? 2 : 1);
        add(DNNL_ARG_ATTR_SCALES | role, wrap({{count}, Type::f32, Tag::a}, scales));
    }

    const LinearJob& job_;
    bool is_matmul_;
    Array<float> y_;
    dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream_{engine_};
    dnnl::primitive primitive_;
    Rotation<dnnl::memory> weights_{0, [] { return dnnl::memory(); }};
    std::vector<dnnl::memory> kept_;
    std::vector<dnnl_exec_arg_t> arguments_;
};

template <bool kMatmul>
std::unique_ptr<Contestant> make(const LinearJob& job) {
    if (!job.is_static && (job.format == Format::int8 || job.format == Format::float16))
        return nullptr;
    auto contestant = std::make_unique<OneDnn>(job, kMatmul);
    return contestant->has_kernel() ? std::move(contestant) : nullptr;
}

const bool entered = enter("oneDNN matmul", make<true>) && enter("oneDNN convolution", make<false>);

}  // namespace
}  // namespace pestle::bench
