#include "model/sort.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr int no_producer = -1;  // For inputs and weights.
using Producers = std::unordered_map<std::string_view, int>;

Producers find_producers(const onnx::GraphProto& graph) {
  Producers producers;
  for (const onnx::ValueInfoProto& input : graph.input()) producers[input.name()] = no_producer;
  for (const std::string_view name : weight_names(graph)) producers[name] = no_producer;
  for (int index = 0; index < graph.node_size(); ++index) {
    for (const std::string& name : graph.node(index).output()) {
      if (name.empty() || producers.emplace(name, index).second) continue;
      fail(ErrorKind::invalid, "node {} makes {}, which already exists",
           quote(graph.node(index).name()), quote(name));
    }
  }
  return producers;
}

// For each node that some output needs, the nodes that it reads from.
using Dependencies = std::unordered_map<int, std::vector<int>>;

Dependencies find_dependencies(const onnx::GraphProto& graph) {
  const Producers producers = find_producers(graph);
  std::vector<int> pending;
  for (const onnx::ValueInfoProto& output : graph.output()) {
    const auto found = producers.find(output.name());
    if (found == producers.end())
      fail(ErrorKind::invalid, "nothing makes output {}", quote(output.name()));
    if (found->second != no_producer) pending.push_back(found->second);
  }
  Dependencies dependencies;
  while (!pending.empty()) {
    const auto [entry, is_new] = dependencies.try_emplace(pending.back());
    pending.pop_back();
    if (!is_new) continue;
    const onnx::NodeProto& node = graph.node(entry->first);
    for (const std::string_view name : names_read(node)) {
      const auto found = producers.find(name);
      if (found == producers.end()) {
        fail(ErrorKind::invalid, "node {} reads {}, which nothing makes", quote(node.name()),
             quote(name));
      }
      if (found->second != no_producer) entry->second.push_back(found->second);
    }
    pending.append_range(entry->second);
  }
  return dependencies;
}

// Every node that still waits reads from another that waits, so following those must loop.
[[noreturn]] void fail_with_cycle(const onnx::GraphProto& graph, const Dependencies& dependencies,
                                  const std::vector<std::size_t>& waiting) {
  const auto waits = [&](int node) { return waiting[node] > 0; };
  const auto next = [&](int node) { return *std::ranges::find_if(dependencies.at(node), waits); };
  int start = 0;
  while (!waits(start)) ++start;
  for (std::vector<bool> seen(waiting.size()); !seen[start]; start = next(start))
    seen[start] = true;
  std::vector<std::string> names{quote(graph.node(start).name())};
  for (int node = next(start); node != start; node = next(node)) {
    names.push_back(quote(graph.node(node).name()));
  }
  fail(ErrorKind::invalid, "its graph has a cycle through nodes {}", list(names));
}

}  // namespace

void sort_nodes(onnx::GraphProto& graph) {
  const Dependencies dependencies = find_dependencies(graph);
  std::vector<std::size_t> waiting(graph.node_size());
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (const auto& [node, sources] : dependencies) {
    waiting[node] = sources.size();
    for (const int source : sources) readers[source].push_back(node);
    if (sources.empty()) ready.push(node);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() < dependencies.size()) fail_with_cycle(graph, dependencies, waiting);

  NodeList sorted;
  for (const int node : order) sorted.Add(std::move(*graph.mutable_node(node)));
  graph.mutable_node()->Swap(&sorted);
}

}  // namespace stagepipe
