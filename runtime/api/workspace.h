// Scratch memory for kernels, kept by each thread. TVM's own throws an exception through the kernel
// when memory runs out, and never gets back what a failed kernel had taken.
#ifndef CROSSDEPLOY_API_WORKSPACE_H_
#define CROSSDEPLOY_API_WORKSPACE_H_

namespace crossdeploy {

// Makes the models that are loaded from now on use it.
void InstallWorkspaces();

// Frees this thread's. Call it after a failure, when no kernel is running on the thread.
void DropWorkspaces();

}  // namespace crossdeploy

#endif  // CROSSDEPLOY_API_WORKSPACE_H_
