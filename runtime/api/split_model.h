// A model of several parts, which run in turn on an accelerator and the CPU; or of several sizes.
#ifndef CROSSDEPLOY_API_SPLIT_MODEL_H_
#define CROSSDEPLOY_API_SPLIT_MODEL_H_

#include <functional>
#include <memory>

#include "model.h"

namespace crossdeploy {

using PartOpener = std::function<std::unique_ptr<Model>(const Description& part)>;

std::unique_ptr<Model> OpenSplit(Description description, PartOpener open);

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_SPLIT_MODEL_H_
