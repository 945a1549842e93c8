#include "handshake.h"

#include <cerrno>
#include <cstdlib>
#include <stdexcept>

namespace crossdeploy {
namespace {

// A client sends the magic number, then the string "client:KEY[ -timeout=SECONDS]".
constexpr int32_t kSessionMagic = 0xff271;
constexpr int32_t kWrongKey = kSessionMagic + 2;
constexpr size_t kHeaderBytes = 8;
constexpr int32_t kMaxGreetingBytes = 1024;
constexpr double kPatienceSeconds = 10;

Greeting Parse(const std::string& text) {
  constexpr std::string_view kRole = "client:", kTimeout = " -timeout=";
  if (!text.starts_with(kRole)) throw std::runtime_error("it is not a TVM client");
  Greeting greeting{text.substr(0, text.find(' ')).substr(kRole.size())};
  if (const size_t at = text.find(kTimeout); at != std::string::npos) {
    const double seconds = std::strtod(text.c_str() + at + kTimeout.size(), nullptr);
    if (seconds > 0) greeting.timeout = seconds;
  }
  return greeting;
}

}  // namespace

Handshake::Handshake(Fd socket, std::string peer)
    : socket_(std::move(socket)), peer_(std::move(peer)), deadline_(Now() + kPatienceSeconds) {}

size_t Handshake::ExpectedSize() const {
  if (received_.size() >= sizeof kSessionMagic && DecodeInt(received_.data()) != kSessionMagic) {
    throw std::runtime_error("wrong magic number; it is not a TVM client");
  }
  if (received_.size() < kHeaderBytes) return kHeaderBytes;
  const int32_t length = DecodeInt(received_.data() + sizeof kSessionMagic);
  if (length < 0 || length > kMaxGreetingBytes) {
    throw std::runtime_error("its key has the impossible length " + std::to_string(length));
  }
  return kHeaderBytes + length;
}

std::optional<Greeting> Handshake::Read() {
  while (const size_t missing = ExpectedSize() - received_.size()) {
    char bytes[kMaxGreetingBytes];
    const ssize_t count = recv(socket_.get(), bytes, missing, MSG_DONTWAIT);
    if (count > 0) {
      received_.append(bytes, count);
    } else if (count == 0 || errno != EAGAIN) {
      throw std::runtime_error("it left before the handshake");
    } else if (Now() >= deadline_) {
      throw std::runtime_error("it stayed silent");
    } else {
      return std::nullopt;
    }
  }
  return Parse(received_.substr(kHeaderBytes));
}

Fd Handshake::Admit(const std::string& server_key) {
  SendAll(socket_, EncodeInt(kSessionMagic) + EncodeString("server:" + server_key), Now());
  return std::move(socket_);
}

void Handshake::RefuseKey() { SendAll(socket_, EncodeInt(kWrongKey), Now()); }

}  // namespace crossdeploy
