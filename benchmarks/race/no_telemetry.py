"""Import this before any peer. Three of them would otherwise report to their makers."""

import os
import sys

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# None makes an import fail. OpenVINO sends an event as it is imported, unless it cannot load this package.
sys.modules["openvino_telemetry"] = None
# MNN's command-line tools load this, which installs a logging client with pip and contacts its server.
sys.modules["MNN.tools.utils.log"] = None
