#include "link/frame.h"

namespace stagepipe {

namespace {

void require_whole(bool is_whole) {
  if (!is_whole) fail(ErrorKind::failed, "a message between ranks is damaged");
}

// Its parts stay allocated from frame to frame.
proto::FrameHeader& threads_header() {
  thread_local proto::FrameHeader header;
  return header;
}

}  // namespace

Message encode(Frame frame) {
  proto::FrameHeader& header = threads_header();
  header.Clear();
  header.set_microbatch(frame.microbatch.saved());
  header.mutable_metadata()->Swap(&frame.metadata);
  Message message;
  if (frame.error) *header.mutable_error() = to_proto(*frame.error);
  message.payload.reserve(frame.values.size());
  for (auto& [value_id, value] : frame.values) {
    proto::ValueHeader& entry = *header.add_values();
    entry.set_id(std::to_underlying(value_id));
    entry.set_type(std::to_underlying(value.type));
    entry.mutable_shape()->Assign(value.shape.begin(), value.shape.end());
    message.payload.push_back(std::move(value.bytes));
  }
  message.header = header.SerializeAsString();
  return message;
}

Frame decode_frame(Message message, std::string_view receiver) {
  proto::FrameHeader& header = threads_header();
  require_whole(header.ParseFromString(message.header));
  Frame frame{.microbatch = CorrelationId::from_saved(header.microbatch()),
              .metadata = std::move(*header.mutable_metadata())};
  if (header.has_error()) {
    frame.error = from_proto(header.error());
  } else if (message.refused_bytes > 0) {
    frame.error = Error(ErrorKind::does_not_fit,
                        fmt::format("{}: its memory budget has no room for {} of incoming values; "
                                    "send a smaller request, or raise --memory",
                                    receiver, format_bytes(message.refused_bytes)));
  } else {
    require_whole(std::cmp_equal(header.values_size(), message.payload.size()));
    frame.values.reserve(message.payload.size());
    for (const proto::ValueHeader& entry : header.values()) {
      const auto type = static_cast<DataType>(entry.type());
      Value value{.type = type == parts_type ? type : data_type_from_onnx(entry.type()),
                  .shape = {entry.shape().begin(), entry.shape().end()},
                  .bytes = std::move(message.payload[frame.values.size()])};
      frame.values.push_back({ValueId{entry.id()}, std::move(value)});
    }
  }
  return frame;
}

proto::FrameMetadata metadata_of(const Message& frame) {
  proto::FrameHeader header;
  require_whole(header.ParseFromString(frame.header));
  return std::move(*header.mutable_metadata());
}

proto::Error to_proto(const Error& error) {
  proto::Error result;
  result.set_kind(std::to_underlying(error.kind()));
  result.set_message(error.what());
  return result;
}

Error from_proto(const proto::Error& error) {
  return {static_cast<ErrorKind>(error.kind()), error.message()};
}

}  // namespace stagepipe
