#include "options.h"

#include <cstdlib>

namespace crossdeploy {

const char kUsage[] =
    "usage: tvm_rpc server [OPTION]...\n"
    "Serves TVM's RPC protocol. Whoever can connect can run code as you.\n"
    "\n"
    "  --host H             the address to listen on (default: 127.0.0.1)\n"
    "  --port P             the first port to try (default: 9090); 0 takes any free one\n"
    "  --port-end P         the last port to try (default: 9199)\n"
    "  --tracker H:P        register with this tracker, and serve only the clients that it sends\n"
    "  --key K              the name that clients ask for\n"
    "  --custom-addr A      the address that the tracker gives to clients\n"
    "  --session-timeout S  end any session after this many seconds\n"
    "  --work-dir DIR       where sessions get their scratch folders (default: $TMPDIR or /tmp)\n"
    "  --version            print the bundle's version, and serve nothing\n"
    "  --silent             log only warnings and errors\n";

namespace {

constexpr int kMaxPort = 65535;
constexpr size_t kMaxWord = 255;

int ToNumber(const std::string& flag, const std::string& text, int least, int most) {
  char* end;
  const long number = std::strtol(text.c_str(), &end, 10);
  if (text.empty() || *end != '\0' || number < least || number > most) {
    throw UsageError(flag + " takes a whole number from " + std::to_string(least) + " to " +
                     std::to_string(most) + ", not '" + text + "'");
  }
  return static_cast<int>(number);
}

// The handshake splits at spaces, and the tracker gets these words inside JSON strings.
std::string ToWord(const std::string& flag, const std::string& text) {
  bool plain = text.size() <= kMaxWord;
  for (const char c : text) plain = plain && c > ' ' && c <= '~' && c != '"' && c != '\\';
  if (plain) return text;
  throw UsageError(flag + " takes up to " + std::to_string(kMaxWord) +
                   " ASCII characters, with no spaces, double quotes or backslashes");
}

std::string ToHost(const std::string& flag, const std::string& text) {
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const std::string host = bracketed ? text.substr(1, text.size() - 2) : text;
  if (host.empty()) throw UsageError(flag + " needs an address");
  return ToWord(flag, host);
}

void SetTracker(Options* options, const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) throw UsageError("--tracker takes HOST:PORT, not '" + text + "'");
  options->tracker_host = ToHost("--tracker", text.substr(0, colon));
  options->tracker_port = ToNumber("the port in --tracker", text.substr(colon + 1), 1, kMaxPort);
}

}  // namespace

Options ParseOptions(int argc, char** argv) {
  Options options;
  bool has_command = false, has_port_end = false;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const std::string flag = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string {
      if (flag != word) return word.substr(flag.size() + 1);
      if (++i == argc) throw UsageError(flag + " needs a value");
      return argv[i];
    };
    if (word == "server") {
      has_command = true;
    } else if (word == "--help" || word == "-h") {
      options.help = true;
      return options;
    } else if (word == "--silent") {
      options.silent = true;
    } else if (flag == "--host") {
      options.host = ToHost(flag, value());
    } else if (flag == "--port") {
      options.port = ToNumber(flag, value(), 0, kMaxPort);
    } else if (flag == "--port-end") {
      options.port_end = ToNumber(flag, value(), 1, kMaxPort);
      has_port_end = true;
    } else if (flag == "--tracker") {
      SetTracker(&options, value());
    } else if (flag == "--key") {
      options.key = ToWord(flag, value());
    } else if (flag == "--custom-addr") {
      options.custom_addr = ToHost(flag, value());
    } else if (flag == "--session-timeout") {
      options.session_timeout = ToNumber(flag, value(), 0, 1000000000);
    } else if (flag == "--work-dir") {
      options.work_dir = value();
    } else {
      throw UsageError("unknown option '" + word + "'; --help lists them");
    }
  }
  if (!has_command) throw UsageError("the command is missing: tvm_rpc server [OPTION]...");
  if (options.port_end < options.port) {
    if (has_port_end) throw UsageError("--port-end is below --port");
    options.port_end = options.port;
  }
  if (!options.tracker_host.empty() && options.key.empty()) {
    throw UsageError("--tracker needs --key, the name under which clients ask for this board");
  }
  return options;
}

}  // namespace crossdeploy
