/* What the board file says of the NPU. It is a unit of its own so that boards share the others. */
const int cd_rknn_cores = CD_CORES;
