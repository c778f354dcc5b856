// What .ci/lint parses once, and not again for each file: that would be most of its time.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <expected>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <generator>
#include <list>
#include <map>
#include <mutex>
#include <random>
#include <ranges>
#include <set>
#include <thread>
#include <unordered_map>
#include <variant>

#include <boost/json/value.hpp>
#include <fmt/format.h>
#include <onnx/onnx_pb.h>
#include <spdlog/spdlog.h>

#include "proto/control.pb.h"
