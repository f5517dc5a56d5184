// Streams, events and graphs.
#include <set>
#include <thread>

#include "tests/simulator/runtime/call.h"

namespace simulator {
namespace {

struct Event;
struct Stream;

struct Graph {
  struct Node {
    Work work;
    std::shared_ptr<Event> records;  // instead of work
    size_t branch;
    std::set<size_t> after;
  };
  std::vector<Node> nodes;
  int device = 0;
  bool is_uploaded = false;
};

struct Capture {
  Graph graph;
  std::vector<Stream*> branches;  // the first began the capture
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
};

// What later work must follow: a moment, or else nodes of a graph.
struct Position {
  Moment moment;
  std::shared_ptr<Capture> capture;
  std::set<size_t> nodes;
};

struct Event : Position {
  unsigned flags = 0;
  int device = current_card;
  bool is_recorded = false;
};

struct Stream : Position {
  int device = current_card;
  bool blocks = true;  // it takes turns with the default stream
  std::vector<int> timelines = {new_timeline()};
};

struct Machine {
  std::map<int, Stream> default_streams;
  std::map<int, Moment> all_work, blocking_work;  // by card
  std::set<std::shared_ptr<Capture>> captures;
};

Machine& machine() { return lasting<Machine>(); }

// The stream, brought up to whatever it must wait for without being told.
Stream& stream_of(cudaStream_t handle) {
  const bool is_default = handle == nullptr || handle == cudaStreamLegacy;
  Stream& stream =
      is_default ? machine().default_streams[current_card] : *object_of<Stream>(handle);
  for (const auto& capture : machine().captures) {
    require(!is_default || !capture->branches[0]->blocks,
            "illegal during capture: using the default stream");
  }
  if (is_default) stream.moment.follow(machine().blocking_work[stream.device]);
  if (stream.blocks) stream.moment.follow(machine().default_streams[stream.device].moment);
  stream.moment.follow(host_moment());
  return stream;
}

void note_progress(const Stream& stream) {
  machine().all_work[stream.device].follow(stream.moment);
  if (stream.blocks) machine().blocking_work[stream.device].follow(stream.moment);
}

void add_node(Stream& stream, Work work, std::shared_ptr<Event> records) {
  auto& [graph, branches, mode, thread] = *stream.capture;
  const size_t branch = std::ranges::find(branches, &stream) - branches.begin();
  graph.nodes.push_back({std::move(work), std::move(records), branch, stream.nodes});
  stream.nodes = {graph.nodes.size() - 1};
}

void stamp(Event& event, const Position& position) {
  static_cast<Position&>(event) = position;
  event.is_recorded = true;
}

cudaError_t host_waits(const Position& position, const char* call) {
  forbid_during_capture(call);
  require(!position.capture, "illegal during capture: {} on captured work", call);
  host_waits_for(position.moment);
  return lasting_error;
}

}  // namespace

void enqueue(cudaStream_t handle, Work work) {
  const Call call;
  Stream& stream = stream_of(handle);
  require(stream.device == current_card, "{} is queued on another card's stream", work.name);
  work.declared = current_declaration;
  if (current_declaration) {  // the launch's later work may read what this leaves
    Declaration rest = *current_declaration;
    for (Declaration::Operand& operand : rest.operands) operand.is_new = false;
    current_declaration = std::make_shared<Declaration>(std::move(rest));
  }
  if (stream.capture) return add_node(stream, std::move(work), nullptr);
  run_work(work, stream.device, stream.timelines[0], stream.moment);
  note_progress(stream);
}

void forbid_during_capture(const char* call) {
  const Call lock;
  for (const auto& capture : machine().captures) {
    const bool is_own = capture->thread == std::this_thread::get_id();
    require(capture->mode != cudaStreamCaptureModeGlobal &&
                (capture->mode == cudaStreamCaptureModeRelaxed || !is_own),
            "illegal during capture: {}", call);
  }
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int /*priority*/) {
  const Call call;
  create<Stream>(handle).blocks = (flags & cudaStreamNonBlocking) == 0;
  return cudaSuccess;
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}
cudaError_t cudaStreamCreate(cudaStream_t* handle) { return cudaStreamCreateWithFlags(handle, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  require(!object_of<Stream>(handle)->capture, "illegal during capture: cudaStreamDestroy");
  return destroy<Stream>(handle);
}
cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const Call call;
  return host_waits(stream_of(handle), "cudaStreamSynchronize");
}
cudaError_t cudaStreamQuery(cudaStream_t handle) { return cudaStreamSynchronize(handle); }
cudaError_t cudaDeviceSynchronize() {
  const Call call;
  return host_waits({machine().all_work[current_card]}, "cudaDeviceSynchronize");
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  create<Event>(handle).flags = flags;
  return cudaSuccess;
}
cudaError_t cudaEventCreate(cudaEvent_t* handle) { return cudaEventCreateWithFlags(handle, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t handle) { return destroy<Event>(handle); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t on, unsigned flags) {
  const Call call;
  Stream& stream = stream_of(on);
  const auto& event = object_of<Event>(handle);
  require(event->device == stream.device, "an event is recorded on another card's stream");
  require(flags != cudaEventRecordExternal || stream.capture, "an external event needs a capture");
  flags == cudaEventRecordExternal ? add_node(stream, {}, event) : stamp(*event, stream);
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t on) {
  return cudaEventRecordWithFlags(handle, on, 0);
}
cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  const Call call;
  return host_waits(*object_of<Event>(handle), "cudaEventSynchronize");
}
cudaError_t cudaEventQuery(cudaEvent_t handle) { return cudaEventSynchronize(handle); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Call call;
  const Event &first = *object_of<Event>(start), &second = *object_of<Event>(end);
  for (const Event* event : {&first, &second}) {
    Moment known = host_moment();
    known.follow(event->moment);
    require(event->is_recorded && !event->capture && (event->flags & cudaEventDisableTiming) == 0,
            "cudaEventElapsedTime needs events that were recorded with timing");
    require(known.ended == host_moment().ended,
            "cudaEventElapsedTime before the host has waited for the event");
  }
  const auto elapsed = static_cast<int64_t>(second.moment.picoseconds - first.moment.picoseconds);
  *milliseconds = static_cast<float>(static_cast<double>(elapsed) * 1e-9);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned /*flags*/) {
  const Call call;
  Stream& stream = stream_of(handle);
  const Event& event = *object_of<Event>(awaited);
  if (event.capture && !stream.capture) {
    require(machine().captures.contains(event.capture), "waiting for an event of an ended capture");
    stream.capture = event.capture;
    stream.capture->branches.push_back(&stream);
  }
  require(!event.is_recorded || event.capture == stream.capture,
          "illegal during capture: waiting for an event from outside it");
  stream.nodes.insert(event.nodes.begin(), event.nodes.end());
  if (!stream.capture) stream.moment.follow(event.moment);
  note_progress(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const Call call;
  Stream& stream = stream_of(handle);
  require(handle != nullptr && !stream.capture, "this stream cannot begin a capture");
  stream.capture = std::make_shared<Capture>(Capture{{{}, stream.device}, {&stream}, mode});
  machine().captures.insert(stream.capture);
  return cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  const Call call;
  *status = stream_of(handle).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Call call;
  const std::shared_ptr<Capture> capture = stream_of(handle).capture;
  require(capture && capture->branches[0] == &stream_of(handle), "this stream began no capture");
  std::set<size_t> followed = capture->branches[0]->nodes;
  for (const auto& node : capture->graph.nodes)
    followed.insert(node.after.begin(), node.after.end());
  for (Stream* branch : capture->branches) {
    branch->capture = nullptr;
    branch->nodes.clear();
  }
  machine().captures.erase(capture);
  *graph = nullptr;
  const bool is_joined = followed.size() == capture->graph.nodes.size();
  // A program that is giving up on its capture has every right to leave it unjoined.
  if (!is_joined && std::current_exception()) return last_error = cudaErrorStreamCaptureUnjoined;
  require(is_joined, "illegal during capture: ending it while another stream has not joined");
  create<Graph>(graph) = std::move(capture->graph);
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy<Graph>(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return destroy<Graph>(graph); }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  create<Graph>(instance) = *object_of<Graph>(graph);
  return cudaSuccess;
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(instance, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t handle) {
  const Call call;
  Stream& stream = stream_of(handle);
  Graph& graph = *object_of<Graph>(instance);
  require(!stream.capture, "illegal during capture: cudaGraphLaunch");
  if (!std::exchange(graph.is_uploaded, true)) stream.moment.picoseconds += 100'000'000;
  std::vector<Moment> ends;
  for (const Graph::Node& node : graph.nodes) {
    Moment moment = stream.moment;
    for (const size_t earlier : node.after) moment.follow(ends[earlier]);
    while (stream.timelines.size() <= node.branch) stream.timelines.push_back(new_timeline());
    node.records ? stamp(*node.records, {moment})
                 : run_work(node.work, graph.device, stream.timelines[node.branch], moment);
    ends.push_back(std::move(moment));
  }
  for (const Moment& end : ends) stream.moment.follow(end);
  note_progress(stream);
  return cudaSuccess;
}
