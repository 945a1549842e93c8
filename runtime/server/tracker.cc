#include "tracker.h"

#include <random>

#include "../api/log.h"

namespace crossdeploy {
namespace {

constexpr int32_t kTrackerMagic = 0x2f271;
constexpr int32_t kMaxAnswerBytes = 1 << 20;
constexpr double kAnswerSeconds = 3;
constexpr double kUpdateSeconds = 1;
// A client that has taken the ticket has this many updates in which to turn up.
constexpr int kChecksBeforeNewTicket = 6;

// The first item of a request, which is a JSON list.
enum Code { kPing = 1, kPut = 3, kUpdateInfo = 5, kGetPendingTickets = 7 };

std::string Request(Code code, const std::string& arguments = "") {
  return '[' + std::to_string(code) + (arguments.empty() ? "" : ", ") + arguments + ']';
}

// ParseOptions lets through nothing that would need an escape.
std::string Quoted(const std::string& word) { return '"' + word + '"'; }

bool IsLoopback(const std::string& host) try {
  return Resolve(host, 0).front().IsLoopback();
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

Tracker::Tracker(const Options& options, const Address& listening)
    : options_(options),
      name_(options.tracker_host + ':' + std::to_string(options.tracker_port)),
      port_(listening.Port()) {
  if (!options.custom_addr.empty()) {
    address_json_ = Quoted(options.custom_addr);
  } else if (listening.IsLoopback() && !IsLoopback(options.tracker_host)) {
    throw UsageError(
        "the tracker at " + name_ + " is on another machine, but this server listens on " +
        listening.Host() +
        ", which only this one can reach\n"
        "  fix: on a network that you trust, add --host 0.0.0.0; otherwise forward the port"
        " (`scons serve` does) and name the forwarded end with --custom-addr");
  } else {
    // Given null, the tracker uses the address that our connection comes from.
    address_json_ = listening.IsWildcard() ? "null" : Quoted(listening.Host());
  }
}

void Tracker::Update(bool server_is_free) {
  const bool owes_offer = socket_ && server_is_free && ticket_.empty();
  if (!owes_offer && Now() < next_update_) return;
  try {
    if (!socket_) Register();
    if (!server_is_free) {
      Tell(Request(kPing));
    } else if (ticket_.empty()) {
      Offer();
    } else {
      CheckOffer();
    }
  } catch (const std::runtime_error& error) {
    if (!failing_) Log(Level::kWarning, "tracker " + name_ + ": " + error.what() + "; retrying");
    failing_ = true;
    socket_ = Fd();
    ticket_.clear();
  }
  next_update_ = Now() + kUpdateSeconds;
}

bool Tracker::Redeem(const std::string& ticket) {
  if (ticket_.empty() || ticket != ticket_) return false;
  ticket_.clear();
  return true;
}

void Tracker::Register() {
  const double deadline = Now() + kAnswerSeconds;
  socket_ = Connect(options_.tracker_host, options_.tracker_port, deadline);
  SendAll(socket_, EncodeInt(kTrackerMagic), deadline);
  if (ReceiveExactly(socket_, sizeof kTrackerMagic, deadline) != EncodeInt(kTrackerMagic)) {
    throw std::runtime_error("it is not a TVM tracker");
  }
  Tell(Request(kUpdateInfo, "{\"key\": " + Quoted("server:" + options_.key) + ", \"addr\": [" +
                                address_json_ + ", " + std::to_string(port_) + "]}"));
  failing_ = false;
  Log(Level::kInfo, "registered with tracker " + name_ + " as " + options_.key);
}

void Tracker::Offer() {
  std::random_device random;
  ticket_ = options_.key + ':' + std::to_string(uint64_t{random()} << 32 | random());
  checks_since_taken_ = 0;
  Tell(Request(kPut, Quoted(options_.key) + ", [" + std::to_string(port_) + ", " + Quoted(ticket_) +
                         "], " + address_json_));
}

void Tracker::CheckOffer() {
  if (Call(Request(kGetPendingTickets)).find(Quoted(ticket_)) != std::string::npos) return;
  if (++checks_since_taken_ < kChecksBeforeNewTicket) return;
  Log(Level::kWarning,
      "a client got this server from the tracker and never came; if clients cannot reach the "
      "address that the tracker lists, give the right one with --custom-addr");
  Offer();
}

std::string Tracker::Call(const std::string& request) {
  const double deadline = Now() + kAnswerSeconds;
  SendAll(socket_, EncodeString(request), deadline);
  const int32_t size = DecodeInt(ReceiveExactly(socket_, sizeof size, deadline).data());
  if (size < 0 || size > kMaxAnswerBytes) throw std::runtime_error("its answer makes no sense");
  return ReceiveExactly(socket_, size, deadline);
}

void Tracker::Tell(const std::string& request) {
  if (Call(request) != "0") throw std::runtime_error("it refused " + request);
}

}  // namespace crossdeploy
