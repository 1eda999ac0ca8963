#include "client/cli/report/page.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "client/cli/output.h"
#include "client/cli/report/page_files.h"

namespace kerncache::cli {
namespace {

std::string TextOf(std::string_view name) {
  return std::ranges::find(PageFiles(), name, [](auto& file) { return file.name; })->text;
}

// The scripts set only the text of elements, so users' names never become markup.
std::string PageWith(const std::string& script, const google::protobuf::Message& data) {
  // A '<' occurs only inside JSON's strings, where it could end the element that holds them.
  const std::string json = absl::StrReplaceAll(ToJson(data), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(TextOf("page.html"), {{"{{style}}", TextOf("style.css")},
                                                   {"{{data}}", json},
                                                   {"{{script}}", TextOf("common.js") + script}});
}

}  // namespace

std::string RenderPage(const v1::RunReport& report) {
  return PageWith(TextOf("timeline.js") + TextOf("run.js"), report);
}

std::string RenderPage(const v1::Overview& overview) {
  return PageWith(TextOf("overview.js"), overview);
}

}  // namespace kerncache::cli
