// Each send op takes the ticket of the previous one as an operand, so all ranks send in the same
// order, even where their plans differ. A bucket has memory of its own, since the plan may reuse
// any part of the arena while the bucket is in flight.
#include "train/all_reduce.hpp"

#include <cstring>
#include <map>

#include "gradcut/op_def.hpp"
#include "gradcut/ops.hpp"
#include "gradcut/passes.hpp"
#include "ir/typed_attributes.hpp"
#include "train/common.hpp"

namespace gradcut::training {
namespace {

/// A bucket is large enough that latency matters little, and small enough that the last one is sent
/// quickly.
constexpr std::size_t bucket_bytes = std::size_t{4} << 20;

/// Attributes cannot hold a pointer, so ops find their AllReduce here by its number.
struct AllReduceRegistry {
  std::mutex mutex;
  std::map<std::int64_t, AllReduce*> entries;
  std::int64_t last = 0;
};
AllReduceRegistry all_reduce_registry;

/// The attributes of `gradcut.send`. Those of `gradcut.receive` include them.
struct BucketAttributes {
  std::int64_t bucket;
  std::int64_t job;
  static constexpr auto names = attr::stored_as("bucket", "job");
};

struct ReceiveAttributes {
  std::int64_t bucket;
  const Ints& counts;
  DType dtype;
  std::int64_t job;
  static constexpr auto names = attr::stored_as("bucket", "counts", "dtype", "job");
};

constexpr std::string_view send_op = "gradcut.send";
constexpr std::string_view receive_op = "gradcut.receive";

AllReduce& owner_of(const Attributes& attributes) {
  const std::scoped_lock lock(all_reduce_registry.mutex);
  const auto found = all_reduce_registry.entries.find(attr::get<BucketAttributes>(attributes).job);
  if (found == all_reduce_registry.entries.end())
    refuse("the training that it belongs to has ended");
  return *found->second;
}

DType wire_dtype(const Value& value) { return value.dtype() == f64 ? f64 : f32; }

}  // namespace

void AllReduce::register_ops() {
  const auto bucket_of = [](const Attributes& attributes) -> Bucket& {
    return owner_of(attributes).buckets_.at(attr::get<BucketAttributes>(attributes).bucket);
  };
  const auto send = [=](KernelCall& call) {
    Bucket& bucket = bucket_of(call.attributes);
    auto* to = static_cast<std::byte*>(const_cast<void*>(bucket.numbers.device_data()));
    for (const View& part : call.inputs.subspan(1)) {
      const std::size_t bytes =
          static_cast<std::size_t>(part.sizes.count()) * element_bytes(part.dtype);
      if (bytes > 0) std::memcpy(to, part.data, bytes);
      to += bytes;
    }
    AllReduce& owner = owner_of(call.attributes);
    bucket.sent = owner.worker_.submit([&owner, &bucket] {
      if (bucket.numbers.dtype() == f64) {
        owner.cluster_->sum(bucket.numbers.write<double>().subspan(0));
      } else {
        owner.cluster_->sum(bucket.numbers.write<float>().subspan(0));
      }
    });
    call.outputs[0].as<float>()[0] = 0;
  };
  const auto receive = [=](KernelCall& call) {
    Bucket& bucket = bucket_of(call.attributes);
    bucket.sent.get();
    const auto* from = static_cast<const std::byte*>(bucket.numbers.device_data());
    for (const View& part : call.outputs) {
      const std::size_t bytes =
          static_cast<std::size_t>(part.sizes.count()) * element_bytes(part.dtype);
      if (bytes > 0) std::memcpy(part.data, from, bytes);
      from += bytes;
    }
  };
  register_op({.name = std::string(send_op),
               .summary = "After a ticket, starts summing its other operands over the ranks.",
               .max_operands = OpDef::any_number,
               .attributes = {BucketAttributes::names.begin(), BucketAttributes::names.end()},
               .type = [](const OpSignature& in) { return std::vector{in[0]}; },
               .kernel = send,
               .stops_gradient = true});
  register_op(
      {.name = std::string(receive_op),
       .summary = "After a ticket, waits for those sums, which are as long as `counts` says.",
       .attributes = {ReceiveAttributes::names.begin(), ReceiveAttributes::names.end()},
       .type =
           [](const OpSignature& in) {
             std::vector<Type> types;
             const auto given = attr::get<ReceiveAttributes>(in.attributes());
             types.reserve(given.counts.size());
             for (const std::int64_t count : given.counts) types.push_back({given.dtype, {count}});
             return types;
           },
       .kernel = receive,
       .stops_gradient = true});
}

AllReduce::AllReduce(std::shared_ptr<Cluster> cluster) : cluster_(std::move(cluster)) {
  static std::once_flag once;
  std::call_once(once, register_ops);
  const std::scoped_lock lock(all_reduce_registry.mutex);
  number_ = ++all_reduce_registry.last;
  all_reduce_registry.entries[number_] = this;
}

AllReduce::~AllReduce() {
  const std::scoped_lock lock(all_reduce_registry.mutex);
  all_reduce_registry.entries.erase(number_);
}

Values AllReduce::insert(Program& program, const Values& values, const Value& factor) {
  std::multimap<std::string, std::size_t> waiting;
  for (std::size_t i = 0; i < values.size(); ++i) waiting.emplace(values[i].name(), i);
  std::vector<std::vector<std::size_t>> members;
  Value ticket;
  std::vector<std::size_t> open;
  std::int64_t count = 0;
  const auto send = [&](Program& current) {
    if (open.empty()) return;
    const DType dtype = wire_dtype(values[open[0]]);
    Values operands{ticket.defined() ? ticket : current.constant(scalar(0.0F))};
    for (const std::size_t i : open) {
      const Value wide = cast(values[i], dtype);
      operands.push_back(factor.defined() ? wide * cast(factor, dtype) : wide);
    }
    ticket = gradcut::apply(
        send_op, operands,
        attr::store(BucketAttributes{.bucket = std::ssize(buckets_), .job = number_}))[0];
    buckets_.push_back({zeros({std::exchange(count, 0)}, dtype), {}});
    members.push_back(std::exchange(open, {}));
  };
  const auto add = [&](Program& current, std::size_t i) {
    if (!open.empty() && wire_dtype(values[open[0]]) != wire_dtype(values[i])) send(current);
    open.push_back(i);
    count += to_sizes(values[i].shape()).count();
    if (static_cast<std::size_t>(count) * element_bytes(wire_dtype(values[i])) >= bucket_bytes)
      send(current);
  };
  // A rewrite rule's new ops go before the op that it sees, so each op adds the results of the
  // previous op to the buckets.
  std::vector<std::size_t> ready;
  bool has_factor = !factor.defined();
  program = rewrite(std::move(program), [&](Program& current, const Op& op) {
    for (const std::size_t i : has_factor ? std::exchange(ready, {}) : std::vector<std::size_t>())
      add(current, i);
    for (const Value& output : op.outputs) {
      has_factor = has_factor || output.name() == factor.name();
      while (const auto found = waiting.extract(output.name())) ready.push_back(found.mapped());
    }
    return Values();
  });
  for (const auto& entry : waiting) ready.push_back(entry.second);
  for (const std::size_t i : ready) add(program, i);
  send(program);

  Values sums(values.size());
  for (std::size_t bucket = 0; bucket < members.size(); ++bucket) {
    Values like;
    for (const std::size_t i : members[bucket]) like.push_back(values[i]);
    const Values parts = received(ticket, bucket, like);
    for (std::size_t k = 0; k < parts.size(); ++k) sums[members[bucket][k]] = parts[k];
  }
  return sums;
}

Values AllReduce::received(const Value& ticket, std::size_t bucket, const Values& like) const {
  Ints counts;
  for (const Value& value : like) counts.push_back(to_sizes(value.shape()).count());
  Values parts =
      gradcut::apply(receive_op, {ticket},
                     attr::store(ReceiveAttributes{.bucket = static_cast<std::int64_t>(bucket),
                                                   .counts = counts,
                                                   .dtype = wire_dtype(like[0]),
                                                   .job = number_}));
  for (std::size_t k = 0; k < parts.size(); ++k) parts[k] = reshape(parts[k], like[k].shape());
  return parts;
}

}  // namespace gradcut::training
