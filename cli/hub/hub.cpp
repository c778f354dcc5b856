#include "cli/hub/hub.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include <simdjson.h>
#include <spdlog/spdlog.h>

#include "cli/files/atomic_file.h"
#include "cli/hub/download.h"
#include "runtime/model/model.h"
#include "runtime/text/printable.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

std::string setting(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// Names from the user and from the Hub become paths in the cache, and must stay inside it.
bool stays_inside(std::string_view path) {
  return !path.empty() && !path.contains('\0') &&
         std::ranges::none_of(split(path, '/'), [](std::string_view part) {
           return part.empty() || part == "." || part == "..";
         });
}

class Repository {
 public:
  Repository(const std::string& owner, const std::string& name, std::string revision,
             std::stop_token stop)
      : id_(owner + "/" + name), revision_(std::move(revision)), stop_(std::move(stop)) {
    const fs::path home = setting(
        "HF_HOME", setting("XDG_CACHE_HOME", setting("HOME", ".") + "/.cache") + "/huggingface");
    folder_ = fs::path(setting("HF_HUB_CACHE", home / "hub")) /
              fmt::format("models--{}--{}", owner, name);
    endpoint_ = setting("HF_ENDPOINT", "https://huggingface.co");
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
    token_ = trim(setting("HF_TOKEN", first_word(setting("HF_TOKEN_PATH", home / "token"))));
    if (std::ranges::contains(split("1 on yes true", ' '), lowercase(setting("HF_HUB_OFFLINE"))))
      offline_ = "HF_HUB_OFFLINE is set";
  }

  // The usual file, or else the only one.
  std::string choose_model() {
    const std::vector<std::string> models = list_models();
    for (const char* usual : {"onnx/model.onnx", "model.onnx"}) {
      if (std::ranges::contains(models, usual)) return usual;
    }
    if (models.size() == 1) return models.front();
    if (models.empty() && offline_) fail_offline("a model");
    if (models.empty())
      fail(ErrorKind::invalid, "{} has no .onnx file; export the model to ONNX first", quote(id_));
    fail(ErrorKind::invalid, "{} has several models; add one to the address: {}", quote(id_),
         printable(list(models, 30)));
  }

  fs::path fetch(const std::string& file) {
    if (!stays_inside(file))
      fail(ErrorKind::invalid, "{} is not a path inside {}", quote(file), quote(id_));
    // Once one file has come from a commit, all do.
    Transfer transfer =
        request(fmt::format("{}/resolve/{}/{}", escape_url_path(id_),
                            commit_.empty() ? revision_in_url() : commit_, escape_url_path(file)));
    std::optional<Transfer::Answer> answer = ask(transfer, file);
    if (!answer) {
      if (!fs::exists(snapshot() / file)) fail_offline(quote(file));
      return snapshot() / file;
    }
    const auto header = [&](const char* first, const char* second) {
      std::string text = answer->headers[answer->headers.contains(first) ? first : second];
      if (text.starts_with("W/")) text.erase(0, 2);
      std::erase(text, '"');
      return text;
    };
    commit_ = answer->headers["x-repo-commit"];
    const std::string etag = header("x-linked-etag", "etag");
    const auto bytes = parse_number<std::uint64_t>(header("x-linked-size", "content-length"));
    if (!bytes || !stays_inside(commit_) || !stays_inside(etag) || (commit_ + etag).contains('/')) {
      fail(ErrorKind::failed, "{} does not answer like the Hugging Face Hub; check HF_ENDPOINT",
           quote(endpoint_));
    }
    fs::path link = snapshot() / file;
    if (!fs::exists(link)) {
      download(transfer, folder_ / "blobs" / etag, *bytes, quote(file), stop_);
      fs::create_directories(link.parent_path());
      std::error_code made_by_another;
      fs::create_symlink((folder_ / "blobs" / etag).lexically_relative(link.parent_path()), link,
                         made_by_another);
    }
    return link;
  }

  // Call it when all is fetched, so that offline the revision never leads to half a model.
  void remember_revision() const {
    const fs::path reference = folder_ / "refs" / revision_;
    if (commit_.empty() || commit_ == revision_ || first_word(reference) == commit_) return;
    fs::create_directories(reference.parent_path());
    write_file(reference, commit_);
  }

 private:
  [[nodiscard]] std::string revision_in_url() const { return escape_url_path(revision_); }

  [[nodiscard]] fs::path snapshot() const {
    const std::string commit = commit_.empty() ? first_word(folder_ / "refs" / revision_) : commit_;
    return folder_ / "snapshots" / (commit.empty() ? revision_ : commit);
  }

  [[nodiscard]] Transfer request(const std::string& path) const {
    const long timeout = parse_number<long>(setting("HF_HUB_DOWNLOAD_TIMEOUT")).value_or(10);
    return {.url = endpoint_ + "/" + path,
            .token = token_,
            .timeout_seconds = std::clamp(timeout, 1L, 86400L)};
  }

  // Nothing if the Hub is out of reach.
  std::optional<Transfer::Answer> ask(const Transfer& transfer, const std::string& what) {
    if (offline_) return std::nullopt;
    Transfer::Answer answer = transfer.perform(stop_);
    if (answer.status == 200) return answer;
    if (answer.status == 401 || answer.status == 403 || answer.status == 404) {
      fail(ErrorKind::invalid,
           "the Hub does not give {} of {} at {} (status {}); check the names, and set HF_TOKEN if "
           "it is private or gated",
           quote(what), quote(id_), quote(revision_), answer.status);
    }
    offline_ =
        answer.status == 0 ? answer.failure : fmt::format("the Hub answers {}", answer.status);
    spdlog::warn("cannot reach {} ({}); looking in the cache", printable(endpoint_), *offline_);
    return std::nullopt;
  }

  std::vector<std::string> list_models() {
    std::string json;
    Transfer transfer =
        request(fmt::format("api/models/{}/revision/{}", escape_url_path(id_), revision_in_url()));
    transfer.take = [&](long /*status*/, std::string_view piece) { json += piece; };
    std::vector<std::string> files;
    if (ask(transfer, "the files")) {
      simdjson::dom::parser parser;
      for (const auto sibling : parser.parse(json)["siblings"])
        files.emplace_back(sibling["rfilename"].get_string().value());
    } else {
      std::error_code missing;
      for (const fs::directory_entry& entry :
           fs::recursive_directory_iterator(snapshot(), missing)) {
        files.push_back(entry.path().lexically_relative(snapshot()).string());
      }
    }
    std::erase_if(files,
                  [](const std::string& file) { return !lowercase(file).ends_with(".onnx"); });
    std::ranges::sort(files);
    return files;
  }

  [[noreturn]] void fail_offline(const std::string& what) const {
    fail(ErrorKind::failed, "{} of {} is not in the cache, and cannot be downloaded: {}", what,
         quote(id_), offline_.value_or(""));
  }

  std::string id_;
  std::string revision_;
  std::stop_token stop_;
  fs::path folder_;
  std::string endpoint_;
  std::string token_;
  std::string commit_;
  std::optional<std::string> offline_;  // Why.
};

}  // namespace

fs::path fetch_from_hub(std::string_view address, const std::stop_token& stop) {
  std::string_view rest = address.substr(hub_scheme.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const std::vector<std::string_view> parts = split(rest, '/');
  const std::vector<std::string_view> name = split(parts.size() < 2 ? "" : parts[1], '@');
  if (!stays_inside(rest) || name.empty() || !std::ranges::all_of(name, stays_inside)) {
    fail(ErrorKind::invalid, "{} is not hf://OWNER/REPO[@REVISION][/FILE]", quote(address));
  }
  Repository repository(std::string{parts[0]}, std::string{name[0]},
                        name.size() > 1 ? std::string(name[1]) : "main", stop);
  const std::string file = parts.size() > 2
                               ? std::string(rest.substr(parts[0].size() + parts[1].size() + 2))
                               : repository.choose_model();
  fs::path path = repository.fetch(file);
  for (const std::string& location : data_locations(path)) {
    repository.fetch((fs::path(file).parent_path() / location).lexically_normal().string());
  }
  repository.remember_revision();
  return path;
}

}  // namespace stagepipe
