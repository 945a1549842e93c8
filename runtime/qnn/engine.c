/* Runs a Hexagon's context binary through ONNX Runtime and Qualcomm's provider for it. On x86-64,
 * Qualcomm's library emulates the Hexagon. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../onnxruntime/session.h"

static const char kProvider[] = "QNNExecutionProvider";
static char folder[PATH_MAX]; /* of this library, and of Qualcomm's */
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t provider_mutex = PTHREAD_MUTEX_INITIALIZER;

static void SetUpProcess(void) {
  Dl_info self;
  if (dladdr(kProvider, &self) && realpath(self.dli_fname, folder)) *strrchr(folder, '/') = '\0';
  /* The Hexagon loads its half of the library from here. The board's own may be of another release.
   */
  const char* others = getenv("ADSP_LIBRARY_PATH");
  char* path;
  if (asprintf(&path, "%s%s%s", folder, others ? ";" : "", others ? others : "") >= 0) {
    setenv("ADSP_LIBRARY_PATH", path, 1);
    free(path);
  }
  /* Microsoft's builds would otherwise report to it over the network. */
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
#ifdef __x86_64__
  fputs("warning: this is Qualcomm's emulator: it runs on the CPU, not on an NPU\n", stderr);
#endif
}

static OrtStatus* FindDevice(cd_ort_session* session, const OrtEpDevice** found) {
  const OrtApi* api = session->api;
  const OrtEpDevice* const* devices;
  size_t count;
  CD_ORT_TRY(api->GetEpDevices(session->environment, &devices, &count));
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(api->EpDevice_EpName(devices[i]), kProvider) != 0) continue;
    const OrtHardwareDeviceType type = api->HardwareDevice_Type(api->EpDevice_Device(devices[i]));
    if (*found == NULL || type == OrtHardwareDeviceType_NPU) *found = devices[i];
  }
  return NULL;
}

/* All of a process's sessions share one environment, which takes the provider only once. */
static OrtStatus* FindOrRegister(cd_ort_session* session, const OrtEpDevice** device) {
  CD_ORT_TRY(FindDevice(session, device));
  if (*device != NULL) return NULL;
  char library[sizeof folder + 64];
  snprintf(library, sizeof library, "%s/libonnxruntime_providers_qnn.so", folder);
  CD_ORT_TRY(
      session->api->RegisterExecutionProviderLibrary(session->environment, kProvider, library));
  return FindDevice(session, device);
}

static OrtStatus* AddProvider(cd_ort_session* session, const cd_engine_model* model) {
  (void)model;
  const OrtApi* api = session->api;
  const OrtEpDevice* device = NULL;
  pthread_mutex_lock(&provider_mutex);
  OrtStatus* status = FindOrRegister(session, &device);
  pthread_mutex_unlock(&provider_mutex);
  if (status != NULL) return status;
  if (device == NULL) {
    return api->CreateStatus(ORT_FAIL,
                             "Qualcomm finds no NPU; may this user open /dev/fastrpc-cdsp?");
  }
  char backend[sizeof folder + 64];
  snprintf(backend, sizeof backend, "%s/libQnnHtp.so", folder);
  const char* keys[] = {"backend_path", "htp_performance_mode"};
  const char* values[] = {backend, "sustained_high_performance"};
  CD_ORT_TRY(api->SetIntraOpNumThreads(session->settings, 1));
  CD_ORT_TRY(api->AddSessionConfigEntry(session->settings, "session.disable_cpu_ep_fallback", "1"));
  return api->SessionOptionsAppendExecutionProvider_V2(session->settings, session->environment,
                                                       &device, 1, keys, values, 2);
}

static cd_status Open(void* state, const cd_engine_model* model) {
  pthread_once(&once, SetUpProcess);
  return cd_ort_open(state, model, AddProvider);
}

CD_API const cd_engine_table cd_engine = {sizeof(cd_ort_session), Open, cd_ort_run, cd_ort_close};
